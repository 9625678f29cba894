package netfilter

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Install writes the rules for a Config: our table in each family, a second table with a copy of the source-range rules (owned.go),
// and our rules in the host's iptables. The ipsets must exist already.
//
// Each family's table is replaced in one transaction, so no packet sees it without rules. The elements of its sets stay,
// unless the table is so damaged that it must be deleted first. Install is safe to repeat. After an error,
// some of the rules may be written, and the caller must call Install again.
func (c *Client) Install(config Config) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.install(config)
}

// Installed reports whether this client's last Install has succeeded.
func (c *Client) Installed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.installed.Load()
	return last != nil && !last.failed
}

// forgetInstall stops the timer of pin.go, and makes Status and Update act as before the first Install.
func (c *Client) forgetInstall() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.installed.Store(nil)
	clear(c.rulesets)
	c.schedulePinRenewal()
}

// install writes the rules and publishes the outcome for Status. The caller holds c.mu.
func (c *Client) install(config Config) error {
	defer c.schedulePinRenewal()
	before := c.installed.Swap(nil)
	var now installation
	err := c.writeRules(config, &now)
	switch {
	case err == nil:
		c.installed.Store(&now)
	case before != nil:
		c.installed.Store(&installation{failed: true})
	}
	return err
}

// writeRules does the work of Install, and appends to record what it has written for each family.
func (c *Client) writeRules(config Config, record *installation) error {
	otherNAT, err := c.readOtherNAT(hostfirewall.WriteExemptions)
	if err != nil {
		return err
	}
	routesPastIPVS := false
	for _, f := range nft.Families(config.IPv6) {
		r := &Ruleset{Family: f, config: config, copier: c.copier[f](), indexes: map[kubeproxy.SetKind]uint16{}}
		r.lacking = c.lacking[f]()
		r.otherNAT = otherNAT
		for _, id := range kubeproxy.Sets(config.IPv6) {
			if id.IPv6 != (f == nft.IPv6) {
				continue
			}
			index, err := c.setIndex(id.Set().Name)
			if err != nil {
				return err
			}
			r.indexes[id.Kind] = index
		}
		if err := r.findUplinks(); err != nil {
			return err
		}
		if err := r.findRoutedDevices(); err != nil {
			return err
		}
		routesPastIPVS = routesPastIPVS || len(r.routedDevices) > 0
		// The outcome is ignored. It lists the errors that no retry can mend, and Update reports those.
		_, err := c.firewall.Ensure(f, func(policy hostfirewall.Policy) error {
			r.firewall = policy
			c.rulesets[f] = r
			if err := c.installTable(r, r.build()); err != nil {
				return fmt.Errorf("write nftables table %s %s: %w", f, TableName, err)
			}
			return nil
		})
		if err != nil {
			return err
		}
		guarded, err := c.elementsOf(f, Guarded)
		if err == nil {
			err = c.owned[f].install(r.ownedRules(), guarded)
		}
		if err != nil {
			return err
		}
		written, err := c.readBack(f, r.chains)
		if err != nil {
			return err
		}
		record.families = append(record.families, installedFamily{ruleset: r, fingerprint: written})
	}
	c.routesPastIPVS.Store(routesPastIPVS)
	return nil
}

// readBack returns the fingerprint (a hash) of the table that was just written. It fails if the table's number of rules
// is wrong already. Otherwise a flush right after the write would be recorded as the correct state.
func (c *Client) readBack(f nft.Family, written []*nft.Chain) (fingerprint, error) {
	rules := 0
	for _, chain := range written {
		rules += len(chain.Rules)
	}
	found, err := c.fingerprint(f)
	if err == nil && found.rules != rules {
		err = fmt.Errorf("nftables family %s changed while our rules were being written", f)
	}
	return found, err
}

// installTable replaces the rules of one family's main table, and deletes the chains and sets that are no longer wanted.
// If the kernel rejects that with EEXIST, EBUSY or EINVAL, installTable creates the table anew, and the sets lose their elements.
func (c *Client) installTable(r *Ruleset, chains []*nft.Chain) error {
	f := r.Family
	sets := r.sets()
	dynamic := r.dynamicSets()
	existing, err := c.kernel.ReadTable(f, TableName)
	if err != nil {
		return err
	}
	table := f.Table(TableName)
	queueContent := func(conn *nftables.Conn) error {
		if err := queueTable(conn, f, table, sets, dynamic, chains); err != nil || !r.pins() {
			return err
		}
		return queuePinRenewal(f, conn)
	}
	err = nft.Transact(func(conn *nftables.Conn) error {
		conn.AddTable(table)
		queueRemovals(conn, table, existing, chains, func(name string) bool {
			return slices.ContainsFunc(sets, func(s Set) bool { return s.String() == name }) ||
				slices.ContainsFunc(dynamic, func(s nft.DynamicSet) bool { return s.Name == name })
		})
		return queueContent(conn)
	})
	if !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.EINVAL) {
		return err
	}
	// Something in the table is not as we made it, such as a set of another type.
	return nft.Transact(func(conn *nftables.Conn) error {
		conn.AddTable(table)
		conn.DelTable(table)
		conn.AddTable(table)
		return queueContent(conn)
	})
}

// queueRemovals queues the removal of a table's rules, and of the chains and sets that are no longer wanted.
// A chain that belongs to an element (pools_choice.go) keeps its rules for as long as its map is wanted.
func queueRemovals(conn *nftables.Conn, table *nftables.Table, existing nft.ListedTable, wanted []*nft.Chain, wantsSet func(name string) bool) {
	var unwanted []*nftables.Chain
	for _, old := range existing.Chains {
		if set, ofElement := setOfChain(old.Name); ofElement && wantsSet(set) {
			continue
		}
		chain := &nftables.Chain{Table: table, Name: old.Name}
		conn.FlushChain(chain)
		if !slices.ContainsFunc(wanted, func(c *nft.Chain) bool { return c.Name == old.Name && c.Hook == old.Hook }) {
			unwanted = append(unwanted, chain)
		}
	}
	for _, name := range existing.Sets {
		if wantsSet(name) || strings.HasPrefix(name, "__") { // the kernel deletes an anonymous set with its rule
			continue
		}
		set := &nftables.Set{Table: table, Name: name}
		if name == ChoosePool.String() || name == ChoosePoolByOriginalPort.String() {
			conn.FlushSet(set) // on older kernels, only this releases the chains within the transaction
		}
		conn.DelSet(set)
	}
	for _, chain := range unwanted {
		conn.DelChain(chain)
	}
}

// queueTable queues the sets and the chains of one table.
func queueTable(conn *nftables.Conn, f nft.Family, table *nftables.Table, sets []Set, dynamic []nft.DynamicSet, chains []*nft.Chain) error {
	var definitions []*nftables.Set
	for _, set := range sets {
		definitions = append(definitions, set.definition(f))
	}
	if err := nft.QueueSets(conn, table, definitions, dynamic); err != nil {
		return err
	}
	err := queueEqualBits(f, conn, table)
	nft.QueueChains(conn, table, chains)
	return err
}

// Uninstall removes our nftables tables, hostfirewall.AcceptChain with its jumps in nftables, and kubeproxy.Placeholder.
// It also removes, in both backends, our rules that exempt Services from hostPort rules.
// AcceptChain stays in the legacy backend: hostfirewall.RemoveLegacyAccepts removes it. A feature's own tables stay too.
func (c *Client) Uninstall() error {
	c.forgetInstall()
	for _, f := range nft.Families(true) {
		c.owned[f].close()
		err := hostfirewall.RemoveAccepts(c.kernel, f)
		if err == nil {
			err = cmp.Or(c.kernel.RemoveTable(f, TableName), kubeproxy.RemovePlaceholder(c.kernel, f))
		}
		if err != nil {
			return fmt.Errorf("remove our rules from nftables family %s: %w", f, err)
		}
	}
	return hostfirewall.RemoveExemptions(c.kernel)
}
