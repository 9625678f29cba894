package netfilter

import (
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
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
// The kernel handles the copy before it goes on with the rule. A device with such a routing rule is called a routed device.
// The table has these chains only while there is a routed device, and only if the kernel can copy a packet.

const (
	afterOutputGuard = -105 // and before IPVS
	afterOutputIPVS  = -97
)

// Values of a copy's priority, by which one rule marks the copy for a later rule.
// They are traffic classes with the major number 0xffff, which the kernel reserves, so no queue uses them.
const (
	pickCopy = 0xffff4960 + iota
	steeredPickCopy
	disguisedCopy
)

// pickedSet maps a client to its endpoint, for the moment between the copy and the DNAT.
func pickedSet(f nft.Family) nft.DynamicSet {
	return nft.DynamicSet{Name: "picked", Key: f.KeyType(), Data: SteerTo.definition(f).DataType, Size: 65535, Timeout: time.Second}
}

// pickForRouted adds rules to one of classify's chains. For a client on a routed device, they have IPVS pick an endpoint
// for a copy, and translate the flow to that endpoint. kind is pickCopy, or steeredPickCopy to send the copy to the Service's ClusterIP.
func (r *Ruleset) pickForRouted(classify *nft.Chain, kind uint32) {
	if len(r.routedDevices) == 0 {
		return
	}
	endpoint := r.WordsAfterAddr(2)
	pick := r.Chain(classify.Name + "-pick")
	pick.Add(nft.ChangePriority(kind), r.CopyToLoopback(), nft.ChangePriority(0))
	dnat := &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(r.Number), RegAddrMin: endpoint, RegProtoMin: endpoint + r.AddrLen/4}
	pick.Add(r.LoadSource(), pickedSet(r.Family).PopFromMap(endpoint), nft.Clause{dnat})
	classify.Add(nft.Jump(r.fromRoutedDevices(pick).Name))
}

// fromRoutedDevices returns a chain that sends the packets from routed devices on to the chain to. It skips a routed device
// that faces the outside, because after a DNAT that device's clients would not cross the INPUT chain.
func (r *Ruleset) fromRoutedDevices(to *nft.Chain) *nft.Chain {
	c := r.Chain(to.Name + "-if-routed")
	for _, device := range r.routedDevices {
		if !slices.Contains(r.uplinks.names, device) {
			c.Add(nft.CameIn(device, false), nft.GoTo(to.Name))
		}
	}
	return c
}

// routed builds the chains that a copy passes before and after IPVS. It also builds a chain that refuses a flow for which IPVS has picked no endpoint.
func (r *Ruleset) routed(noEndpoints *nft.Chain) {
	if len(r.routedDevices) == 0 {
		return
	}
	prepare := r.Chain("routed-copy")
	for _, withoutEndpoints := range []Set{Refused, Dropped, paused} {
		r.ForDestinationsIn(prepare, withoutEndpoints, nft.Drop)
	}
	prepare.Add(flipSource(r.Family), nft.ChangePriority(disguisedCopy))
	before := r.BaseChain("routed-before-ipvs", nftables.ChainTypeFilter, nftables.ChainHookOutput, afterOutputGuard)
	for _, toClusterIP := range r.steeredCopies() {
		before.Add(nft.PriorityIs(steeredPickCopy), toClusterIP, nft.GoTo(prepare.Name))
	}
	before.Add(nft.PriorityIs(pickCopy), nft.GoTo(prepare.Name))

	addr := r.LoadAddr(r.DestOffset)
	addr.DestRegister = r.WordsAfterAddr(2)
	port := nft.LoadPort(addr.DestRegister + r.AddrLen/4)
	note := r.Chain("routed-note")
	note.Add(flipSource(r.Family), r.LoadSource(), nft.Clause{addr, port}, pickedSet(r.Family).Put(addr.DestRegister))
	note.Add(nft.Drop)
	after := r.BaseChain("routed-after-ipvs", nftables.ChainTypeFilter, nftables.ChainHookOutput, afterOutputIPVS)
	after.Add(nft.PriorityIs(disguisedCopy), nft.GoTo(note.Name))
	after.Add(nft.PriorityIs(steeredPickCopy), nft.Drop) // its destination has just been deleted from the map SteerTo

	unserved := r.Chain("routed-unserved")
	unserved.Add(nft.Jump(noEndpoints.Name))
	r.forFrontends(unserved, r.refuseAs(NotProgrammed))
	unserved.Add(r.refuseAs(UndeclaredPort))
	forward := r.BaseChain("routed-forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nft.BeforeFilter)
	forward.Add(nft.CtState(expr.CtStateBitNEW), r.InIPSet(kubeproxy.Bound), nft.GoTo(r.fromRoutedDevices(unserved).Name))
}

// flipSource disguises a copy's source address, and restores it when applied again. It turns 10.0.0.0/8 and the usual IPv6 ranges into unassigned ranges.
// If IPVS knew the flow by its real source, IPVS would handle the replies, and route them by the node's own routes.
func flipSource(f nft.Family) nft.Clause {
	flip := make([]byte, f.AddrLen)
	flip[0] = 0xf0
	keepAll := slices.Repeat([]byte{0xff}, int(f.AddrLen))
	return nft.Clause{f.LoadAddr(f.SourceOffset), nft.MaskAndFlip(keepAll, flip), f.WriteAddr(f.SourceOffset, nft.Register, nft.IPChecksum)}
}
