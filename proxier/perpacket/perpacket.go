// Package perpacket makes conntrack treat each datagram to a frontend with udp-per-packet as a flow of its own.
// A frontend is an address, port and protocol of a Service. docs/exposure.md is the manual.
//
// The flag ipvs.OnePacket, which package plan sets, has IPVS pick an endpoint for each datagram. But conntrack would still
// masquerade all of a socket's datagrams as it did the first. It drops a datagram that leaves by another device than the
// first (nf_nat_oif_changed), and a pod's datagram to itself would not be masqueraded at all.
//
// So the conntrack entry of each such datagram gets a timeout of 0, and the next datagram is a first packet again.
package perpacket

import (
	"context"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Feature has rules, a set and a Table in an IP family only while a frontend of that family is balanced per packet.
type Feature struct {
	feature.Base
	sets     feature.Sets
	table    func(nft.Family) feature.Device
	withIPv6 bool
	demand   feature.Demand[nft.Family]
}

// New returns the Feature. table returns a family's Table. withIPv6 is set if the kernel can proxy that family too.
func New(sets feature.Sets, table func(nft.Family) feature.Device, withIPv6 bool) *Feature {
	return &Feature{sets: sets, table: table, withIPv6: withIPv6, demand: feature.Demand[nft.Family]{}}
}

// Start keeps an earlier proxy's rules, so that a restart loses no datagram.
func (f *Feature) Start(context.Context, feature.Loop) error {
	return feature.KeepFamiliesIn(f.demand, f.sets, Frontends, f.withIPv6)
}

// AppendElements implements feature.Feature.
func (*Feature) AppendElements(elements []netfilter.Element, frontend *plan.Frontend) []netfilter.Element {
	if !frontend.PerPacket() {
		return elements
	}
	return append(elements, netfilter.Element{Set: Frontends, Key: frontend.Key})
}

// BeforeWrites implements feature.Feature.
func (f *Feature) BeforeWrites(sync *feature.Sync) {
	feature.CountFamilies(f.demand, sync, func(frontend *plan.Frontend) bool { return frontend.PerPacket() })
}

// Devices returns each family's Table. The loop creates, watches and deletes it as it does a network device.
func (f *Feature) Devices() (wishes []feature.DeviceWish) {
	for _, family := range nft.Families(f.withIPv6) {
		wishes = append(wishes, feature.DeviceWish{Device: f.table(family), Wanted: f.demand.Needs(family)})
	}
	return wishes
}

// Rules returns nil while no frontend is balanced per packet.
func (f *Feature) Rules() netfilter.Extension {
	if len(f.demand) == 0 {
		return nil
	}
	return rules{ipv4: f.demand.Needs(nft.IPv4), ipv6: f.demand.Needs(nft.IPv6)}
}

// AfterWrites has the next sync remove the rules that are no longer needed.
func (f *Feature) AfterWrites(sync *feature.Sync) { f.demand.Release(sync) }

// CleanUp deletes each family's Table.
func (f *Feature) CleanUp() error {
	for _, family := range nft.Families(true) {
		if err := f.table(family).Delete(); err != nil {
			return err
		}
	}
	return nil
}
