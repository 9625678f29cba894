// Package ping has a Service's external and load-balancer IPs answer ICMP and ICMPv6 echo requests.
// Package plan decides which addresses answer which clients. docs/exposure.md is the manual.
package ping

import (
	"context"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Feature has rules and sets in an IP family only while an address of that family answers some client.
type Feature struct {
	feature.Base
	sets     feature.Sets
	withIPv6 bool
	demand   feature.Demand[prefixLength]
}

// prefixLength is the length of a range of clients in the set Clients. Each length needs a rule.
type prefixLength struct {
	ipv6 bool
	bits int
}

func lengthOf(clients netip.Prefix) prefixLength {
	return prefixLength{ipv6: clients.Addr().Is6(), bits: clients.Bits()}
}

// New returns the Feature. withIPv6 is set if the kernel can proxy that family too.
func New(sets feature.Sets, withIPv6 bool) *Feature {
	return &Feature{sets: sets, withIPv6: withIPv6, demand: feature.Demand[prefixLength]{}}
}

// Start keeps an earlier proxy's rules, so that a restart loses no answer.
func (f *Feature) Start(context.Context, feature.Loop) error {
	for _, family := range nft.Families(f.withIPv6) {
		elements, err := f.sets.ElementsIn(family, Clients)
		if err != nil {
			return err
		}
		for _, element := range elements {
			f.demand.Keep(lengthOf(element.SourceRange()))
		}
	}
	return nil
}

// AppendElements implements feature.Feature. Frontends that share an address each add their own clients.
func (*Feature) AppendElements(elements []netfilter.Element, frontend *plan.Frontend) []netfilter.Element {
	ranges := frontend.PingClients()
	if len(ranges) == 0 {
		return elements
	}
	addr := frontend.Key.Addr.Addr()
	for _, clients := range ranges {
		elements = append(elements, netfilter.SourceRangeElement(Clients, addr, clients))
	}
	return append(elements, netfilter.AddressElement(Addresses, addr))
}

// BeforeWrites implements feature.Feature.
func (f *Feature) BeforeWrites(sync *feature.Sync) {
	f.demand.Count(sync, func(frontend *plan.Frontend) (lengths []prefixLength) {
		for _, clients := range frontend.PingClients() {
			lengths = append(lengths, lengthOf(clients))
		}
		return lengths
	})
}

// Rules returns nil while no address answers.
func (f *Feature) Rules() netfilter.Extension {
	if len(f.demand) == 0 {
		return nil
	}
	var all rules
	for length := range f.demand {
		all.Of(length.ipv6)[length.bits] = true
	}
	return all
}

// AfterWrites has the next sync remove the rules that are no longer needed.
func (f *Feature) AfterWrites(sync *feature.Sync) { f.demand.Release(sync) }
