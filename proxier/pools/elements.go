package pools

import (
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// AppendElements implements feature.Feature.
func (*Feature) AppendElements(elements []netfilter.Element, f *plan.Frontend) []netfilter.Element {
	if f.Pool != nil {
		record := netfilter.Element{Set: netfilter.Pools, Key: f.Pool.Of}
		record.Key.Fwmark = f.Pool.Mark
		return append(elements, record)
	}
	for _, r := range f.Ranges {
		elements = append(elements, netfilter.RangeElement(f.Key, r.First, r.Last))
	}
	if f.TargetPort != 0 && f.SteerTo.IsValid() {
		elements = append(elements, netfilter.Element{Set: netfilter.SteerToTargetPorts, Key: f.Key, Target: netip.AddrPortFrom(f.SteerTo.Addr(), f.TargetPort)})
	}
	switch {
	case f.Choice == nil:
		return elements
	case f.TargetPort == 0:
		return append(elements, netfilter.Element{Set: netfilter.ChoosePool, Key: f.Key, Choice: choiceOf(f)})
	default:
		if f.Offloads && len(f.SteeredFrom) > 0 {
			// A flow that is steered to this ClusterIP has its DNAT already, and comes with the frontend's own port.
			steered := choiceOf(f)
			steered.TargetPort = 0
			elements = append(elements, netfilter.Element{Set: netfilter.ChoosePool, Key: f.Key, Choice: steered})
		}
		return append(elements,
			netfilter.Element{Set: netfilter.ChoosePoolByOriginalPort, Key: f.Key, Choice: choiceOf(f)},
			netfilter.Element{Set: netfilter.TargetPorts, Key: f.Key, Target: netip.AddrPortFrom(f.Key.Addr.Addr(), f.TargetPort)})
	}
}

// recordOf reads an element of netfilter.Pools.
func recordOf(e netfilter.Element) plan.PoolRecord {
	return plan.PoolRecord{Mark: e.Key.Fwmark, Of: ipvs.Key{Addr: e.Key.Addr, Protocol: e.Key.Protocol}}
}

func choiceOf(f *plan.Frontend) netfilter.PoolChoice {
	choice := netfilter.NewPoolChoice(drawsFor(f.Choice.Shares)...)
	choice.TargetPort = f.TargetPort
	if len(f.Choice.Shares) > 1 {
		choice.ByClient = f.Choice.ByClient
		// IPVS schedules only a flow's first packet, unless it balances each datagram. Other packets must not use up a pool's turn.
		choice.FirstPacketsOnly = !choice.ByClient && f.Settings.Flags&ipvs.OnePacket == 0
	}
	return choice
}
