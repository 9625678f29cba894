package direct

import (
	"maps"
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// AppendElements appends what a frontend needs in order to send packets by tunnel, and to receive them for this node's endpoints.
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

// Keeps keeps two kinds of element. The sending nodes that an earlier proxy knew stay until the
// Nodes have been listed. A serving endpoint of a frontend that is no longer direct stays for DeliveryGrace.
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

// forgetEndedDeliveries forgets the grace of each element that is wanted again, or has been removed.
func (f *Feature) forgetEndedDeliveries() {
	maps.DeleteFunc(f.deliverUntil, func(element netfilter.Element, _ time.Time) bool {
		state := f.loop.Element(element)
		return state.Wanted || state.Absent
	})
}
