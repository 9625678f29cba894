package rules

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/google/nftables"
)

// Mode is one of kube-proxy's modes, or several.
type Mode uint8

// The modes.
const (
	IPVSMode Mode = 1 << iota
	IPTablesMode
	NFTablesMode
)

func (m Mode) String() string {
	var names []string
	for i, name := range []string{"IPVS", "iptables", "nftables"} {
		if m&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " and ")
}

// kubeProxyTable is the table of kube-proxy's nftables mode.
const kubeProxyTable = "kube-proxy"

// markMasq is the one chain of kube-proxy's that neighbours jump to on purpose.
// It only sets the mark, which our rules honour.
const markMasq = "KUBE-MARK-MASQ"

type chainID struct{ table, name string }

// kubeProxyChains names kube-proxy's iptables chains. The prefix alone says
// nothing, since the kubelet and CNIs use it too.
var kubeProxyChains = map[chainID]Mode{
	{"nat", "KUBE-SERVICES"}:                  IPVSMode | IPTablesMode,
	{"nat", "KUBE-POSTROUTING"}:               IPVSMode | IPTablesMode,
	{"nat", markMasq}:                         IPVSMode | IPTablesMode,
	{"filter", "KUBE-FORWARD"}:                IPVSMode | IPTablesMode,
	{"filter", "KUBE-PROXY-FIREWALL"}:         IPVSMode | IPTablesMode,
	{"nat", "KUBE-LOAD-BALANCER"}:             IPVSMode,
	{"nat", "KUBE-NODE-PORT"}:                 IPVSMode,
	{"filter", "KUBE-NODE-PORT"}:              IPVSMode,
	{"filter", "KUBE-SOURCE-RANGES-FIREWALL"}: IPVSMode,
	{"filter", "KUBE-IPVS-FILTER"}:            IPVSMode,
	{"filter", "KUBE-IPVS-OUT-FILTER"}:        IPVSMode,
	{"nat", "KUBE-NODEPORTS"}:                 IPTablesMode,
	{"nat", "KUBE-PROXY-CANARY"}:              IPTablesMode,
	{"mangle", "KUBE-PROXY-CANARY"}:           IPTablesMode,
	{"filter", "KUBE-PROXY-CANARY"}:           IPTablesMode,
	{"filter", "KUBE-SERVICES"}:               IPTablesMode,
	{"filter", "KUBE-EXTERNAL-SERVICES"}:      IPTablesMode,
	{"filter", "KUBE-NODEPORTS"}:              IPTablesMode,
}

// perServiceChain matches the chains that the iptables mode makes for each Service port and endpoint.
var perServiceChain = regexp.MustCompile(`^KUBE-(SVC|SVL|SEP|EXT|FW|XLB)-[A-Z2-7]{16}$`)

// madeBy returns the modes of kube-proxy that make such a chain, if any.
func madeBy(c foundChain) Mode {
	switch {
	case c.table == kubeProxyTable:
		return NFTablesMode
	case c.table == "nat" && perServiceChain.MatchString(c.name):
		return IPTablesMode
	default:
		return kubeProxyChains[chainID{c.table, c.name}]
	}
}

// Leftovers returns the modes of kube-proxy whose rules are in nftables.
func (c *Client) Leftovers() (Mode, error) {
	var found Mode
	for _, f := range families(true) {
		chains, err := c.chains(f)
		if err != nil {
			return 0, fmt.Errorf("read nftables family %s: %w", f, err)
		}
		for _, chain := range chains {
			if mode := madeBy(chain); mode != IPVSMode|IPTablesMode {
				found |= mode
			}
		}
	}
	return found, nil
}

// IPVSModeWritten reports whether kube-proxy's IPVS mode has its rules in the
// family of addr. Its chains do not tell: they are empty until its first sync ends.
func (c *Client) IPVSModeWritten(addr netip.Addr) (bool, error) {
	jumps, err := c.jumps(familyOf(addr), "nat", "KUBE-SERVICES", "KUBE-NODE-PORT")
	return len(jumps) > 0, err
}

// RemoveLeftovers removes the rules of kube-proxy, except those that a mode in spare makes.
func (c *Client) RemoveLeftovers(spare Mode) error {
	for _, f := range families(true) {
		err := c.removeChains(f, func(chain foundChain) bool {
			mode := madeBy(chain)
			return mode&(IPVSMode|IPTablesMode) != 0 && mode&spare == 0
		})
		if err == nil && spare&NFTablesMode == 0 {
			err = c.removeTable(f, kubeProxyTable)
		}
		if err != nil {
			return fmt.Errorf("remove kube-proxy's rules from nftables family %s: %w", f, err)
		}
	}
	return nil
}

// Uninstall removes our own rules.
func (c *Client) Uninstall() error {
	for _, f := range families(true) {
		err := c.removeChains(f, func(chain foundChain) bool {
			return chain.table == iptablesFilter &&
				(chain.name == acceptChainName(builtinForward) || chain.name == acceptChainName(builtinInput))
		})
		if err == nil {
			err = c.removeTable(f, TableName)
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
