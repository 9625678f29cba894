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

// The flags of struct xt_set_info. They say which parts of an entry are compared with the packet's source, and not its destination.
const (
	allDestination  = 0
	notInSet        = 1 << 0 // IPSET_INV_MATCH
	thirdFromSource = 1 << 3 // IPSET_DIM_THREE_SRC
)

// inIPSet matches an ipset by its index. It uses the xtables match "set", because nftables cannot match an ipset.
// dimension is the number of parts in an entry.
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

// InIPSet matches a packet whose destination is in one of kube-proxy's ipsets.
// If the set's entries have a second address, the packet's source must match that address.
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

// HasMarker matches a packet whose destination has a marker: the entry (address, port, same address) in the ipset Hairpin.
// Each endpoint on this node has a marker. So does each frontend (a Service's address and port) that we refuse or drop,
// or that is closed to some clients. When kube-proxy serves the node again, it deletes the frontends' markers.
// Our rules that require a marker then stop acting.
func (r *Ruleset) HasMarker() nft.Clause {
	return inIPSet(r.indexes[kubeproxy.Hairpin], 3, allDestination)
}

// setNames returns the names of the ipsets that a rule matches. They become the rule's comment, because nft cannot print the match.
func (r *Ruleset) setNames(rule nft.Clause) string {
	var names []string
	for _, e := range rule {
		if lookup, ok := e.(*expr.Lookup); ok && lookup.SetName == PortRanges.String() && lookup.DestRegister != nft.Register {
			names = append(names, "port of "+lookup.SetName) // see loadRangeKey
		}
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
