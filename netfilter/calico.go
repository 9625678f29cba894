package netfilter

import (
	"cmp"
	"fmt"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

// This file has all that we know of Felix, which is Calico's agent on the node. The names are those in
// its felix/rules/rule_defs.go. Its eBPF dataplane writes none of these chains.
const (
	felixInputChain = "cali-INPUT"
	// felixIPVSChain exists only while Felix has its IPVS support on.
	felixIPVSChain = "cali-forward-check"
	// felixTable is the table of its nftables dataplane, where these chains' names have felixPrefix.
	felixTable  = "calico"
	felixPrefix = "filter-"
)

// FelixRules says which kinds of rules of Calico's Felix a node has. It can have both, since
// each IP family and each backend has rules of its own.
type FelixRules struct {
	// WithIPVS is set if some apply NetworkPolicy to the traffic that IPVS forwards.
	WithIPVS bool
	// WithoutIPVS is set if some treat that traffic as the node's own.
	WithoutIPVS bool
}

func (r *FelixRules) add(hasInputChain, hasIPVSChain bool) {
	r.WithIPVS = r.WithIPVS || hasInputChain && hasIPVSChain
	r.WithoutIPVS = r.WithoutIPVS || hasInputChain && !hasIPVSChain
}

// FelixRules looks in both backends of iptables, and in Felix's own nftables table.
func (c *Client) FelixRules() (FelixRules, error) {
	var found FelixRules
	for _, f := range families(true) {
		for table, prefix := range map[string]string{"filter": "", felixTable: felixPrefix} {
			input, inputErr := c.hasChain(f, chainID{table, prefix + felixInputChain})
			ipvs, ipvsErr := c.hasChain(f, chainID{table, prefix + felixIPVSChain})
			if err := cmp.Or(inputErr, ipvsErr); err != nil {
				return FelixRules{}, fmt.Errorf("look for Calico's chains in nftables family %s: %w", f, err)
			}
			found.add(input, ipvs)
		}
	}
	// The proxy warns at start of legacy tables that it cannot read.
	states, _ := xtables.Inspect()
	for _, state := range states {
		found.add(state.Mentions(felixInputChain), state.Mentions(felixIPVSChain))
	}
	return found, nil
}

func (c *Client) hasChain(f family, id chainID) (bool, error) {
	chains, err := c.namedChains(f, []chainID{id})
	return len(chains) > 0, err
}

// keptForFelix is an empty chain, and all that we leave of kube-proxy's table beside Felix's nftables dataplane.
//
// Felix chooses that dataplane while the table has a chain. Without one, it restarts and moves to
// iptables. It then writes its new rules and deletes the old ones side by side, in no order, so for
// a moment the node has both or neither. The table does not outlive a reboot.
const keptForFelix = "kept-for-calico"

// A tableState is what kube-proxy's table holds.
type tableState uint8

const (
	noTable tableState = iota
	withKubeProxysRules
	onlyKeptForFelix
)

func (c *Client) kubeProxyTable(f family) (tableState, error) {
	attrs, err := c.tableAttrs(f, kubeproxy.Table)
	if err != nil || attrs == nil {
		return noTable, err
	}
	kept, err := c.hasChain(f, chainID{kubeproxy.Table, keptForFelix})
	chainsAndSets := bigUint(nlsock.Find(attrs, unix.NFTA_TABLE_USE))
	if kept && chainsAndSets == 1 {
		return onlyKeptForFelix, nil
	}
	return withKubeProxysRules, err
}

// removeKubeProxyTable deletes kube-proxy's table or, beside Felix's nftables dataplane, all that is in it.
func (c *Client) removeKubeProxyTable(f family) error {
	state, err := c.kubeProxyTable(f)
	if err != nil || state == noTable {
		return err
	}
	felixLooks, err := c.hasChain(f, chainID{felixTable, felixPrefix + felixInputChain})
	if err != nil || felixLooks && state == onlyKeptForFelix {
		return err
	}
	return transact(func(conn *nftables.Conn) error {
		table := f.table(kubeproxy.Table)
		conn.DelTable(table)
		if felixLooks {
			conn.AddTable(table)
			conn.AddChain(&nftables.Chain{Table: table, Name: keptForFelix})
		}
		return nil
	})
}

// removeKeptForFelix deletes that chain, and with it the table unless kube-proxy has written there again.
func (c *Client) removeKeptForFelix(f family) error {
	state, err := c.kubeProxyTable(f)
	if err != nil {
		return err
	}
	if state == onlyKeptForFelix {
		return c.removeTable(f, kubeproxy.Table)
	}
	return c.removeIfUnused(f, chainID{kubeproxy.Table, keptForFelix})
}
