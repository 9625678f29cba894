package kubeproxy

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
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

// Table is the table of kube-proxy's nftables mode.
const Table = "kube-proxy"

// MarkMasq is the one chain of kube-proxy's that other programs jump to on purpose.
// It only sets the masquerade mark, which our rules honour.
const MarkMasq = "KUBE-MARK-MASQ"

// Chain names a chain of one of iptables' tables.
type Chain = nft.ChainID

// chains names kube-proxy's iptables chains. The prefix "KUBE-" alone says
// nothing, since the kubelet and CNIs use it too.
var chains = map[Chain]Mode{
	{Table: "nat", Name: "KUBE-SERVICES"}:                  IPVSMode | IPTablesMode,
	{Table: "nat", Name: "KUBE-POSTROUTING"}:               IPVSMode | IPTablesMode,
	{Table: "nat", Name: MarkMasq}:                         IPVSMode | IPTablesMode,
	{Table: "filter", Name: "KUBE-FORWARD"}:                IPVSMode | IPTablesMode,
	{Table: "filter", Name: "KUBE-PROXY-FIREWALL"}:         IPVSMode | IPTablesMode,
	{Table: "nat", Name: "KUBE-LOAD-BALANCER"}:             IPVSMode,
	{Table: "nat", Name: "KUBE-NODE-PORT"}:                 IPVSMode,
	{Table: "filter", Name: "KUBE-NODE-PORT"}:              IPVSMode,
	{Table: "filter", Name: "KUBE-SOURCE-RANGES-FIREWALL"}: IPVSMode,
	{Table: "filter", Name: "KUBE-IPVS-FILTER"}:            IPVSMode,
	{Table: "filter", Name: "KUBE-IPVS-OUT-FILTER"}:        IPVSMode,
	{Table: "nat", Name: "KUBE-NODEPORTS"}:                 IPTablesMode,
	{Table: "nat", Name: "KUBE-PROXY-CANARY"}:              IPTablesMode,
	{Table: "mangle", Name: "KUBE-PROXY-CANARY"}:           IPTablesMode,
	{Table: "filter", Name: "KUBE-PROXY-CANARY"}:           IPTablesMode,
	{Table: "filter", Name: "KUBE-SERVICES"}:               IPTablesMode,
	{Table: "filter", Name: "KUBE-EXTERNAL-SERVICES"}:      IPTablesMode,
	{Table: "filter", Name: "KUBE-NODEPORTS"}:              IPTablesMode,
}

// perServiceChain matches the chains that the iptables mode makes for each Service port and endpoint.
var perServiceChain = regexp.MustCompile(`^KUBE-(SVC|SVL|SEP|EXT|FW|XLB)-[A-Z2-7]{16}$`)

// MadeBy returns the modes of kube-proxy that make such an iptables chain, if any.
func MadeBy(id Chain) Mode {
	if id.Table == "nat" && perServiceChain.MatchString(id.Name) {
		return IPTablesMode
	}
	return chains[id]
}

// FixedChains lists the chains whose names do not depend on a Service.
func FixedChains() []Chain { return slices.Collect(maps.Keys(chains)) }
