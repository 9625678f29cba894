package nft

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// RemoveTable deletes a table, if it exists, with all its content.
func (c *Client) RemoveTable(f Family, name string) error {
	if table, err := c.Table(f, name); err != nil || !table.Exists {
		return err
	}
	return Transact(func(conn *nftables.Conn) error {
		conn.DelTable(f.Table(name))
		return nil
	})
}

// RemoveIfUnused deletes a chain unless a rule leads to it. It lets the kernel decide that, because a dump can miss a rule.
func (c *Client) RemoveIfUnused(f Family, id ChainID) error {
	if found, err := c.NamedChains(f, []ChainID{id}); len(found) == 0 {
		return err
	}
	err := Transact(func(conn *nftables.Conn) error {
		conn.DelChain(&nftables.Chain{Table: f.Table(id.Table), Name: id.Name})
		return nil
	})
	if errors.Is(err, unix.EBUSY) {
		return nil
	}
	return err
}

// RemoveNamedChains deletes these chains, and the rules that lead to them.
func (c *Client) RemoveNamedChains(f Family, ids []ChainID) error {
	return c.RemoveChains(f, ids, func(id ChainID) bool { return slices.Contains(ids, id) })
}

// maxPasses limits the passes of RemoveChains, in case a neighbour (another program) keeps putting the chains back.
const maxPasses = 8

// RemoveChains deletes the unwanted chains from all of a family's tables, and the rules that lead to them. Base chains stay.
//
// A dump can miss a chain, so RemoveChains repeats until a pass finds no unwanted chain. It fails after maxPasses passes.
// The chains in known are looked up by name, and cannot be missed.
// known must include each unwanted chain through which packets enter the others.
func (c *Client) RemoveChains(f Family, known []ChainID, unwanted func(ChainID) bool) error {
	var refusal error
	for pass := range maxPasses {
		named, namedErr := c.NamedChains(f, known)
		all, allErr := c.AllChains(f)
		if err := cmp.Or(namedErr, allErr); err != nil {
			return err
		}
		// The first pass searches only base chains for jumps. Nearly all jumps are there, and neighbours may have thousands of chains.
		removals := planRemovals(append(named, all...), unwanted, pass > 0)
		if len(removals) == 0 {
			return nil
		}
		for table, r := range removals {
			// The kernel refuses if a jump was missed, or a neighbour has rewritten one.
			if err := c.removeFromTable(f, f.Table(table), r); errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOENT) {
				refusal = err
			} else if err != nil {
				return err
			}
		}
	}
	return cmp.Or(refusal, errors.New("another program keeps making the chains anew"))
}

// removal lists the chains to delete from one table, and the chains that may jump to them.
type removal struct{ unwanted, callers []string }

func planRemovals(chains []ListedChain, unwanted func(ChainID) bool, searchAll bool) map[string]removal {
	removals := map[string]removal{}
	seen := map[ChainID]bool{}
	for _, chain := range chains {
		r := removals[chain.Table]
		builtin := chain.Hook != (Hook{})
		switch {
		case seen[chain.ID()]:
		case !builtin && unwanted(chain.ID()):
			r.unwanted = append(r.unwanted, chain.Name)
		case builtin || searchAll:
			r.callers = append(r.callers, chain.Name)
		}
		removals[chain.Table] = r
		seen[chain.ID()] = true
	}
	maps.DeleteFunc(removals, func(_ string, r removal) bool { return len(r.unwanted) == 0 })
	return removals
}

// chainsPerTransaction keeps the removal of a large cluster's chains within the socket's buffers.
const chainsPerTransaction = 1024

func (c *Client) removeFromTable(f Family, table *nftables.Table, r removal) error {
	unwanted := make(map[string]bool, len(r.unwanted))
	for _, name := range r.unwanted {
		unwanted[name] = true
	}
	// Delete all jumps from other chains in one transaction. After that, no packet sees the unwanted chains half deleted.
	err := Transact(func(conn *nftables.Conn) error {
		for _, caller := range r.callers {
			rules, err := c.Rules(f, table.Name, caller)
			for _, rule := range rules {
				if unwanted[rule.Target] {
					err = cmp.Or(err, conn.DelRule(&nftables.Rule{Table: table, Chain: &nftables.Chain{Name: caller}, Handle: rule.Handle}))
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
			refusal = cmp.Or(refusal, Transact(func(conn *nftables.Conn) error {
				for _, name := range some {
					queue(conn, &nftables.Chain{Table: table, Name: name})
				}
				return nil
			}))
		}
	}
	return refusal
}
