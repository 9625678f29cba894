package netfilter

import (
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// A routing rule can send a device's packets to another table ahead of the table of local addresses, as
// Amazon's VPC CNI does for a pod with its own security group. Those packets never come to IPVS. Nor may we
// take them there: IPVS would send them on by the node's own routes, and so around the security group.
//
// So IPVS only picks the endpoint. It gets a copy of the flow's first packet, and a DNAT sends the flow
// where IPVS sent the copy. Routing, NetworkPolicy and the security group then see the real endpoint.
//
//	prerouting  classify: copy the packet ──► output  routed-before-ipvs: disguise its source
//	                                                  IPVS: rewrite its destination
//	            DNAT by the map "picked"  ◄──         routed-after-ipvs: note that in the map, and drop it
//
// The kernel handles the copy before it goes on with the rule. The table has all this only while there is such a routing rule.

const (
	afterOutputGuard = -105 // and before IPVS
	afterOutputIPVS  = -97
)

// Values of a copy's priority, from the same block as those in direct.go.
const (
	pickCopy = 0xffff4960 + iota
	steeredPickCopy
	disguisedCopy
)

// picked maps a client to its endpoint, for the moment between the copy and the DNAT.
func (f family) picked() dynamicSet {
	return dynamicSet{name: "picked", key: f.keyType(), data: f.set(SteerTo).DataType, size: 65535, timeout: time.Second}
}

// pickForRouted has a chain of classify serve the routed devices. kind is pickCopy or steeredPickCopy.
func (r *ruleset) pickForRouted(classify *chain, kind uint32) {
	if len(r.routedDevices) == 0 {
		return
	}
	endpoint := r.wordsAfterAddr(2)
	pick := r.chain(classify.name + "-pick")
	pick.add(changePriority(kind), r.dupToLoopback(), changePriority(0))
	dnat := &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(r.nft), RegAddrMin: endpoint, RegProtoMin: endpoint + r.addrLen/4}
	pick.add(r.loadSource(), r.picked().popFromMap(endpoint), clause{dnat})
	classify.add(jump(r.fromRoutedDevices(pick).name))
}

// fromRoutedDevices returns a chain that leads the packets of those devices to another. It leaves
// out a device that faces the outside, since a DNAT would take its clients around the INPUT chain.
func (r *ruleset) fromRoutedDevices(to *chain) *chain {
	c := r.chain(to.name + "-if-routed")
	for _, device := range r.routedDevices {
		if !slices.Contains(r.uplinks.names, device) {
			c.add(cameIn(device, false), goTo(to.name))
		}
	}
	return c
}

// routed makes the chains that take a copy through IPVS, and the one that refuses a flow for which IPVS picks nothing.
func (r *ruleset) routed(noEndpoints, refuse *chain) {
	if len(r.routedDevices) == 0 {
		return
	}
	prepare := r.chain("routed-copy")
	for _, withoutEndpoints := range []Set{Refused, Dropped, paused} {
		prepare.add(r.destinationIn(withoutEndpoints), drop)
	}
	prepare.add(r.flipSource(), changePriority(disguisedCopy))
	before := r.base("routed-before-ipvs", nftables.ChainTypeFilter, nftables.ChainHookOutput, afterOutputGuard)
	before.add(priorityIs(steeredPickCopy), r.setDestinationBy(SteerTo), goTo(prepare.name))
	before.add(priorityIs(pickCopy), goTo(prepare.name))

	addr := r.loadAddr(r.destOffset)
	addr.DestRegister = r.wordsAfterAddr(2)
	port := loadPort(addr.DestRegister + r.addrLen/4)
	note := r.chain("routed-note")
	note.add(r.flipSource(), r.loadSource(), clause{addr, port}, r.picked().put(addr.DestRegister))
	note.add(drop)
	after := r.base("routed-after-ipvs", nftables.ChainTypeFilter, nftables.ChainHookOutput, afterOutputIPVS)
	after.add(priorityIs(disguisedCopy), goTo(note.name))
	after.add(priorityIs(steeredPickCopy), drop) // its frontend has just stopped being steered

	unserved := r.chain("routed-unserved")
	unserved.add(jump(noEndpoints.name))
	unserved.add(goTo(refuse.name))
	forward := r.base("routed-forward", nftables.ChainTypeFilter, nftables.ChainHookForward, beforeFilter)
	forward.add(ctState(expr.CtStateBitNEW), r.in(kubeproxy.Bound), goTo(r.fromRoutedDevices(unserved).name))
}

// flipSource disguises a copy's source, or restores it. It turns 10.0.0.0/8 and the usual IPv6 ranges into unassigned ones.
// If IPVS knew the flow by its real source it would take the replies, and route those by the node's own routes too.
func (f family) flipSource() clause {
	flip := make([]byte, f.addrLen)
	flip[0] = 0xf0
	keepAll := slices.Repeat([]byte{0xff}, int(f.addrLen))
	return clause{f.loadAddr(f.sourceOffset), maskAndFlip(keepAll, flip), f.writeAddr(f.sourceOffset, register)}
}
