package netfilter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// Uninstall removes our own rules.
func (c *Client) Uninstall() error {
	c.forgetInstall()
	for _, f := range families(true) {
		c.owned[f].close()
		err := c.removeNamedChains(f, filterChainIDs)
		if err == nil {
			err = cmp.Or(c.removeTable(f, suspectsTable), c.removeTable(f, tableName), c.removeKeptForFelix(f))
		}
		if err != nil {
			return fmt.Errorf("remove our rules from nftables family %s: %w", f, err)
		}
	}
	return c.removeExemptions()
}

func (c *Client) removeTable(f family, name string) error {
	if attrs, err := c.tableAttrs(f, name); err != nil || attrs == nil {
		return err
	}
	return transact(func(conn *nftables.Conn) error {
		conn.DelTable(f.table(name))
		return nil
	})
}

// removeIfUnused removes a chain unless a rule leads to it, which only the kernel can tell for sure.
func (c *Client) removeIfUnused(f family, id chainID) error {
	if found, err := c.namedChains(f, []chainID{id}); len(found) == 0 {
		return err
	}
	err := transact(func(conn *nftables.Conn) error {
		conn.DelChain(&nftables.Chain{Table: f.table(id.table), Name: id.name})
		return nil
	})
	if errors.Is(err, unix.EBUSY) {
		return nil
	}
	return err
}

func (c *Client) removeNamedChains(f family, ids []chainID) error {
	return c.removeChains(f, ids, func(id chainID) bool { return slices.Contains(ids, id) })
}

// maxPasses bounds the removal beside a neighbour that puts the chains back.
const maxPasses = 8

// removeChains removes the unwanted chains from iptables' tables, with the jumps
// to them. A dump may miss some, so it goes on until a pass finds none. Those
// through which packets enter must be among the known ones, which cannot be missed.
func (c *Client) removeChains(f family, known []chainID, unwanted func(chainID) bool) error {
	var refusal error
	for pass := range maxPasses {
		named, namedErr := c.namedChains(f, known)
		all, allErr := c.allChains(f)
		if err := cmp.Or(namedErr, allErr); err != nil {
			return err
		}
		// The built-in chains hold nearly all the jumps, and neighbours may have thousands of others.
		removals := planRemovals(append(named, all...), unwanted, pass > 0)
		if len(removals) == 0 {
			return nil
		}
		for table, r := range removals {
			// The kernel refuses if a jump was missed, or a neighbour has rewritten one.
			if err := c.removeFromTable(f, f.table(table), r); errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOENT) {
				refusal = err
			} else if err != nil {
				return err
			}
		}
	}
	return cmp.Or(refusal, errors.New("another program keeps making the chains anew"))
}

// removal is the chains to remove from one table, and those that may jump to them.
type removal struct{ unwanted, callers []string }

func planRemovals(chains []foundChain, unwanted func(chainID) bool, searchAll bool) map[string]removal {
	removals := map[string]removal{}
	seen := map[chainID]bool{}
	for _, chain := range chains {
		r := removals[chain.table]
		builtin := chain.hook != (hook{})
		switch {
		case seen[chain.id()]:
		case !builtin && unwanted(chain.id()):
			r.unwanted = append(r.unwanted, chain.name)
		case builtin || searchAll:
			r.callers = append(r.callers, chain.name)
		}
		removals[chain.table] = r
		seen[chain.id()] = true
	}
	maps.DeleteFunc(removals, func(_ string, r removal) bool { return len(r.unwanted) == 0 })
	return removals
}

// chainsPerTransaction keeps the removal of a large cluster's chains within the socket's buffers.
const chainsPerTransaction = 1024

func (c *Client) removeFromTable(f family, table *nftables.Table, r removal) error {
	unwanted := make(map[string]bool, len(r.unwanted))
	for _, name := range r.unwanted {
		unwanted[name] = true
	}
	// Once the jumps from outside are gone, all at once, no packet sees the rest go.
	err := transact(func(conn *nftables.Conn) error {
		for _, caller := range r.callers {
			rules, err := c.rules(f, table.Name, caller)
			for _, rule := range rules {
				if unwanted[rule.target] {
					err = cmp.Or(err, conn.DelRule(&nftables.Rule{Table: table, Chain: &nftables.Chain{Name: caller}, Handle: rule.handle}))
				}
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	var refusal error
	for _, queue := range []func(*nftables.Conn, *nftables.Chain){(*nftables.Conn).FlushChain, (*nftables.Conn).DelChain} {
		for some := range slices.Chunk(r.unwanted, chainsPerTransaction) {
			refusal = cmp.Or(refusal, transact(func(conn *nftables.Conn) error {
				for _, name := range some {
					queue(conn, &nftables.Chain{Table: table, Name: name})
				}
				return nil
			}))
		}
	}
	return refusal
}
