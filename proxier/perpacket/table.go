package perpacket

import (
	"errors"
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

const (
	tableName   = netfilter.TableName + "-per-packet"
	timeoutName = "at-once"
)

// Table is one family's nftables table that gives the conntrack entries of some datagrams a timeout of 0.
// It implements feature.Device.
//
// A kernel may be built without such timeouts. In our main table, they would then fail the rules of all Services.
type Table struct {
	Kernel *nft.Client
	Family nft.Family
}

// Name returns the table's name, with its family.
func (t Table) Name() string { return fmt.Sprintf("nftables table %s %s", t.Family, tableName) }

// chains run after the chains that set forgetPriority, and before IPVS.
func (t Table) chains() []*nft.Chain {
	r := &netfilter.Ruleset{Family: t.Family}
	setTimeout := nft.Clause{&expr.Objref{Type: unix.NFT_OBJECT_CT_TIMEOUT, Name: timeoutName}}
	for _, c := range []*nft.Chain{
		r.BaseChain("prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nft.AfterDNAT),
		r.BaseChain("output", nftables.ChainTypeFilter, nftables.ChainHookOutput, forgetInOutput),
	} {
		c.Add(nft.PriorityIs(forgetPriority), setTimeout, nft.ChangePriority(0))
	}
	return r.Chains()
}

// Ensure replaces the table in one transaction.
func (t Table) Ensure() error {
	table := t.Family.Table(tableName)
	timeout := &expr.CtTimeout{L3Proto: uint16(t.Family.Number), L4Proto: unix.IPPROTO_UDP, Policy: expr.CtStatePolicyTimeout{expr.CtStateUDPUNREPLIED: 0}}
	err := nft.Transact(func(conn *nftables.Conn) error {
		conn.AddTable(table)
		conn.DelTable(table)
		conn.AddTable(table)
		conn.AddObj(&nftables.NamedObj{Table: table, Name: timeoutName, Type: nftables.ObjTypeCtTimeout, Obj: timeout})
		nft.QueueChains(conn, table, t.chains())
		return nil
	})
	if errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("write %s: %w; udp-per-packet loses datagrams on a kernel without CONFIG_NF_CONNTRACK_TIMEOUT and the module nft_objref", t.Name(), err)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", t.Name(), err)
	}
	return nil
}

// Intact reports whether each chain has as many rules as Ensure has written.
func (t Table) Intact() (bool, error) {
	for _, c := range t.chains() {
		found, err := t.Kernel.Rules(t.Family, tableName, c.Name)
		if err != nil || len(found) != len(c.Rules) {
			return false, err
		}
	}
	return true, nil
}

// Delete removes the table, if it exists.
func (t Table) Delete() error { return t.Kernel.RemoveTable(t.Family, tableName) }
