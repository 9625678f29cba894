package kubeproxy

import (
	"maps"
	"regexp"
	"slices"
	"strings"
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

// MarkMasq is the one chain of kube-proxy's that neighbours jump to on purpose.
// It only sets the mark, which our rules honour.
const MarkMasq = "KUBE-MARK-MASQ"

// Chain names a chain of one of iptables' tables.
type Chain struct{ Table, Name string }

// chains names kube-proxy's iptables chains. The prefix alone says
// nothing, since the kubelet and CNIs use it too.
var chains = map[Chain]Mode{
	{"nat", "KUBE-SERVICES"}:                  IPVSMode | IPTablesMode,
	{"nat", "KUBE-POSTROUTING"}:               IPVSMode | IPTablesMode,
	{"nat", MarkMasq}:                         IPVSMode | IPTablesMode,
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

// MadeBy returns the modes of kube-proxy that make such an iptables chain, if any.
func MadeBy(id Chain) Mode {
	if id.Table == "nat" && perServiceChain.MatchString(id.Name) {
		return IPTablesMode
	}
	return chains[id]
}

// FixedChains lists the chains whose names do not depend on a Service.
func FixedChains() []Chain { return slices.Collect(maps.Keys(chains)) }

// LastIPVSJump returns a jump that the IPVS mode has only once its first sync has ended. Its chains are empty until then.
func LastIPVSJump() (from Chain, to string) { return Chain{"nat", "KUBE-SERVICES"}, "KUBE-NODE-PORT" }
