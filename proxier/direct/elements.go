package direct

import (
	"maps"
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// AppendElements appends the nftables set elements that a frontend (a Service's address, port and protocol) needs in order
// to send packets by tunnel, and to receive them for this node's endpoints.
func (*Feature) AppendElements(elements []netfilter.Element, frontend *plan.Frontend) []netfilter.Element {
	addr := frontend.Key.Addr.Addr()
	if frontend.Direct {
		elements = append(elements, netfilter.Element{Set: Frontends, Key: frontend.Key})
	}
	if frontend.Receives {
		elements = append(elements, netfilter.AddressElement(Addresses, addr))
	}
	for _, endpoint := range frontend.Delivered {
		pair := netfilter.AddressElement(TunnelEndpoints, addr)
		pair.Target = netip.AddrPortFrom(endpoint.Addr(), 0)
		elements = append(elements, netfilter.Element{Set: DeliverTo, Key: frontend.Key, Target: endpoint}, pair)
	}
	return elements
}

// DeliveryGrace is how long this node still accepts new flows by tunnel for a frontend
// that is no longer direct. Other nodes may learn of that change later than this one.
const DeliveryGrace = 2 * time.Minute

// Keeps reports whether a set element that no plan wants must stay for now. An element of the set Nodes, left by an earlier
// proxy, stays until the cluster's Nodes have been listed. An element of DeliverTo stays for DeliveryGrace if its frontend
// still exists but no longer receives by tunnel, and its endpoint still serves.
func (f *Feature) Keeps(element netfilter.Element, now time.Time) bool {
	if element.Set == Nodes {
		return !f.loop.Node().Peers.Known
	}
	if element.Set != DeliverTo {
		return false
	}
	frontend := f.loop.Frontend(element.Key)
	if frontend == nil || frontend.Receives {
		return false
	}
	if endpoint := frontend.Endpoints.Find(element.Target); endpoint == nil || !endpoint.Serving() {
		return false
	}
	if _, began := f.deliverUntil[element]; !began {
		f.deliverUntil[element] = now.Add(DeliveryGrace)
	}
	return now.Before(f.deliverUntil[element])
}

// forgetEndedDeliveries deletes from deliverUntil each element that is wanted again, or has been removed.
func (f *Feature) forgetEndedDeliveries() {
	maps.DeleteFunc(f.deliverUntil, func(element netfilter.Element, _ time.Time) bool {
		state := f.loop.Element(element)
		return state.Wanted || state.Absent
	})
}
