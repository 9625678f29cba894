package netfilter

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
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
	defer c.publishFirewall()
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
	otherNAT, err := c.readOtherNAT(writeExemptions)
	if err != nil {
		return err
	}
	routesPastIPVS := false
	for _, f := range families(config.IPv6) {
		r := &ruleset{family: f, config: config, copier: c.copier[f](), indexes: map[kubeproxy.SetKind]uint16{}}
		r.lacking = c.lacking[f]()
		r.otherNAT = otherNAT
		for _, id := range kubeproxy.Sets(config.IPv6) {
			if id.IPv6 != (f == ipv6) {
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
		filters, err := c.readFilters(f)
		if err != nil {
			return err
		}
		r.firewall = firewallOf(filters, c.moves[f])
		c.rulesets[f] = r
		chains := r.build()
		writeTable := func() error {
			if err := c.installTable(r, chains); err != nil {
				return fmt.Errorf("write nftables table %s %s: %w", f, tableName, err)
			}
			return nil
		}
		if err := c.installWithAccepts(f, filters, writeTable); err != nil {
			return err
		}
		guarded, err := c.elementsOf(f, Guarded)
		if err == nil {
			err = c.owned[f].install(r.ownedChains(), guarded)
		}
		if err != nil {
			return err
		}
		written, err := c.readBack(f, chains)
		if err != nil {
			return err
		}
		record.families = append(record.families, installedFamily{rules: r, fingerprint: written})
	}
	c.routesPastIPVS.Store(routesPastIPVS)
	return nil
}

// readBack takes the fingerprint of chains that were just written. Damage that
// came in between must not pass for the way they should be.
func (c *Client) readBack(f family, written []*chain) (fingerprint, error) {
	rules := 0
	for _, chain := range written {
		rules += len(chain.rules)
	}
	found, err := c.fingerprint(f)
	if err == nil && found.rules != rules {
		err = fmt.Errorf("nftables family %s changed while our rules were being written", f)
	}
	return found, err
}

func (c *Client) installTable(r *ruleset, chains []*chain) error {
	f := r.family
	sets := r.sets()
	dynamic := r.dynamicSets()
	existing, err := c.readTable(f)
	if err != nil {
		return err
	}
	table := f.table(tableName)
	queueContent := func(conn *nftables.Conn) error {
		if err := queueTable(conn, f, table, sets, dynamic, chains); err != nil || !r.pins() {
			return err
		}
		return f.queuePinRenewal(conn)
	}
	err = transact(func(conn *nftables.Conn) error {
		conn.AddTable(table)
		conn.FlushTable(table)
		for _, old := range existing.chains {
			if !slices.ContainsFunc(chains, func(c *chain) bool { return c.name == old.name && c.hook == old.hook }) {
				conn.DelChain(&nftables.Chain{Table: table, Name: old.name})
			}
		}
		for _, name := range existing.sets {
			if !slices.ContainsFunc(sets, func(s Set) bool { return s.String() == name }) && !slices.ContainsFunc(dynamic, func(s dynamicSet) bool { return s.name == name }) &&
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
	return transact(func(conn *nftables.Conn) error {
		conn.AddTable(table)
		conn.DelTable(table)
		conn.AddTable(table)
		return queueContent(conn)
	})
}

// sets returns those that the table is to have, but for the dynamic ones.
func (r *ruleset) sets() []Set {
	if r.tunnel().On {
		return allSets
	}
	return slices.Concat(lastingSets, expiringSets)
}

func queueTable(conn *nftables.Conn, f family, table *nftables.Table, sets []Set, dynamic []dynamicSet, chains []*chain) error {
	for _, set := range sets {
		definition := f.set(set)
		definition.Table = table
		definition.ID = uint32(set) + 1
		if err := conn.AddSet(definition, nil); err != nil {
			return err
		}
	}
	if err := queueDynamicSets(conn, table, dynamic); err != nil {
		return err
	}
	err := f.queueEqualBits(conn, table)
	queueChains(conn, table, chains)
	return err
}

// queueChains queues all chains before any rule, since rules jump between them.
func queueChains(conn *nftables.Conn, table *nftables.Table, chains []*chain) {
	policy := nftables.ChainPolicyAccept
	for _, c := range chains {
		definition := &nftables.Chain{Table: table, Name: c.name}
		if c.hook != (hook{}) {
			definition.Type = c.hook.kind
			definition.Hooknum = &c.hook.number
			definition.Priority = &c.hook.priority
			definition.Policy = &policy
		}
		conn.AddChain(definition)
	}
	for _, c := range chains {
		for _, exprs := range c.rules {
			rule := &nftables.Rule{Table: table, Chain: &nftables.Chain{Name: c.name}, Exprs: exprs}
			if c.comment != nil && c.comment(exprs) != "" {
				rule.UserData = userdata.AppendString(nil, userdata.TypeComment, c.comment(exprs))
			}
			conn.AddRule(rule)
		}
	}
}
