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

// Install writes the rules. The ipsets must exist. Each family's rules are
// replaced in one transaction, so no packet sees the table without them, and
// the elements of its sets stay.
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

// forgetInstall keeps the client from writing the rules again by itself.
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
		// Update reports the lasting errors in the outcome.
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
			err = c.owned[f].install(r.ownedChains(), guarded)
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

// readBack takes the fingerprint of chains that were just written. Damage that
// came in between must not pass for the way they should be.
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
		conn.FlushTable(table)
		for _, old := range existing.Chains {
			if !slices.ContainsFunc(chains, func(c *nft.Chain) bool { return c.Name == old.Name && c.Hook == old.Hook }) {
				conn.DelChain(&nftables.Chain{Table: table, Name: old.Name})
			}
		}
		for _, name := range existing.Sets {
			if !slices.ContainsFunc(sets, func(s Set) bool { return s.String() == name }) && !slices.ContainsFunc(dynamic, func(s nft.DynamicSet) bool { return s.Name == name }) &&
				!strings.HasPrefix(name, "__") { // an anonymous one goes with its rule
				conn.DelSet(&nftables.Set{Table: table, Name: name})
			}
		}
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

// Uninstall removes our own rules.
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
	return cmp.Or(c.removeFeatureTables(), hostfirewall.RemoveExemptions(c.kernel))
}
