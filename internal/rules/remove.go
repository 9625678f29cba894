package rules

import (
	"fmt"
	"maps"
	"slices"

	"github.com/google/nftables"
)

// Uninstall removes our own rules.
func (c *Client) Uninstall() error {
	for _, f := range families(true) {
		err := c.removeChains(f, func(chain foundChain) bool {
			return chain.table == iptablesFilter &&
				(chain.name == acceptChainName(builtinForward) || chain.name == acceptChainName(builtinInput))
		})
		if err == nil {
			err = c.removeTable(f, tableName)
		}
		if err != nil {
			return fmt.Errorf("remove our rules from nftables family %s: %w", f, err)
		}
	}
	return nil
}

func (c *Client) removeTable(f family, name string) error {
	if flags, err := c.tableFlags(f, name); err != nil || flags == nil {
		return err
	}
	return transact(func(conn *nftables.Conn) error {
		conn.DelTable(f.table(name))
		return nil
	})
}

// removeChains removes chains from iptables' tables, with the jumps to them.
func (c *Client) removeChains(f family, doomed func(foundChain) bool) error {
	chains, err := c.chains(f)
	if err != nil {
		return err
	}
	byTable := map[string]map[string]bool{}
	for _, chain := range chains {
		if chain.hook == (hook{}) && doomed(chain) {
			if byTable[chain.table] == nil {
				byTable[chain.table] = map[string]bool{}
			}
			byTable[chain.table][chain.name] = true
		}
	}
	for table, names := range byTable {
		if err := c.removeFromTable(f, f.table(table), names); err != nil {
			return err
		}
	}
	return nil
}

// chainsPerTransaction keeps the removal of a large cluster's chains within the socket's buffers.
const chainsPerTransaction = 128

func (c *Client) removeFromTable(f family, table *nftables.Table, doomed map[string]bool) error {
	rules, err := c.rules(f, table.Name, "")
	if err != nil {
		return err
	}
	jumps := slices.DeleteFunc(rules, func(rule foundRule) bool { return doomed[rule.chain] || !doomed[rule.target] })
	if slices.ContainsFunc(jumps, func(rule foundRule) bool { return rule.target == markMasq }) {
		delete(doomed, markMasq)
	}

	// Once the jumps from outside are gone, all at once, no packet sees the rest go.
	err = transact(func(conn *nftables.Conn) error {
		for _, rule := range jumps {
			if doomed[rule.target] {
				if err := conn.DelRule(&nftables.Rule{Table: table, Chain: &nftables.Chain{Name: rule.chain}, Handle: rule.handle}); err != nil {
					return err
				}
			}
		}
		return nil
	})
	names := slices.Collect(maps.Keys(doomed))
	for _, queue := range []func(*nftables.Conn, *nftables.Chain){(*nftables.Conn).FlushChain, (*nftables.Conn).DelChain} {
		for some := range slices.Chunk(names, chainsPerTransaction) {
			if err != nil {
				return err
			}
			err = transact(func(conn *nftables.Conn) error {
				for _, name := range some {
					queue(conn, &nftables.Chain{Table: table, Name: name})
				}
				return nil
			})
		}
	}
	return err
}
