package netfilter

import (
	"encoding/binary"
	"strings"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// The flags of struct xt_set_info: which of an entry's parts are taken from the packet's source.
const (
	allDestination  = 0
	notInSet        = 1 << 0 // IPSET_INV_MATCH
	thirdFromSource = 1 << 3 // IPSET_DIM_THREE_SRC
)

// inIPSet matches an ipset through the xtables layer: nftables has no match of its own for one.
func inIPSet(index uint16, dimension, flags uint8) nft.Clause {
	return nft.XTMatch("set", 1, append(binary.NativeEndian.AppendUint16(nil, index), dimension, flags, 0, 0, 0, 0))
}

func matchesIPSet(e expr.Any, index uint16) bool {
	match, ok := e.(*expr.Match)
	if !ok || match.Name != "set" {
		return false
	}
	info, ok := match.Info.(*xt.Unknown)
	return ok && binary.NativeEndian.Uint16(*info) == index
}

// InIPSet matches a packet's destination against an ipset; where an entry has a
// second address, that is matched against the source.
func (r *Ruleset) InIPSet(kind kubeproxy.SetKind) nft.Clause {
	switch kind.Type() {
	case ipset.HashIP, ipset.BitmapPort:
		return inIPSet(r.indexes[kind], 1, allDestination)
	case ipset.HashIPPort:
		return inIPSet(r.indexes[kind], 2, allDestination)
	default:
		return inIPSet(r.indexes[kind], 3, thirdFromSource)
	}
}

// HasMarker matches a destination that has the entry (address, port, address) in
// the Hairpin set: a local endpoint, or a frontend that we refuse or guard.
// kube-proxy deletes the latter when it has the node back, which ends their effect.
func (r *Ruleset) HasMarker() nft.Clause {
	return inIPSet(r.indexes[kubeproxy.Hairpin], 3, allDestination)
}

// setNames names the ipsets that a rule matches, which nft cannot print.
func (r *Ruleset) setNames(rule nft.Clause) string {
	var names []string
	for _, e := range rule {
		for kind, index := range r.indexes {
			if matchesIPSet(e, index) {
				names = append(names, kubeproxy.SetID{Kind: kind, IPv6: r.Family == nft.IPv6}.Set().Name)
			}
		}
	}
	return strings.Join(names, " ")
}

// firstFromSource is IPSET_DIM_ONE_SRC: the first part of an entry is matched against the packet's source.
const firstFromSource = 1 << 1
