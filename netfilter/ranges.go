package netfilter

import (
	"slices"

	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// The port ranges of one address and protocol are one frontend. The ipsets and our sets list it under a single port, the lowest.
// The map PortRanges gives that port for any port of the ranges. This file lets the core rules look a range's packet up in two ways:
//   - For our own sets, a rule replaces the port in its key.
//   - An ipset can be matched only against the packet. So a rule writes the frontend's port into the packet,
//     and a later rule of the same base chain restores it. No other program sees the change, and no checksum needs correcting.
//
// Without Needs.PortRanges, the helpers in this file add no rule for ranges.

// loadRangeKey loads the key of the frontend in whose ranges the packet's destination lies. The rule ends if there is none.
//
// nft 1.0 aborts on listing a key that has a map's value as a part. So the map has the port twice. Its value overwrites the protocol
// and the port, and the protocol is loaded again. nft then prints the rule as if it had the packet's own port, and only its comment differs.
func (r *Ruleset) loadRangeKey() nft.Clause {
	protocol := r.WordsAfterAddr(0)
	return append(r.LoadDestination(), PortRanges.loadValue(protocol), &expr.Meta{Key: expr.MetaKeyL4PROTO, Register: protocol})
}

// inRange matches a packet whose destination lies in a port range.
func (r *Ruleset) inRange() nft.Clause {
	return append(r.LoadDestination(), PortRanges.hasKey(r.Family)...)
}

// setFrontendPort writes its frontend's port into a packet for a port range. The caller must restore the port.
func (r *Ruleset) setFrontendPort() nft.Clause {
	return append(r.LoadDestination(), PortRanges.loadValue(nft.Register), nft.Overwrite(nft.LoadPort(0)))
}

// restorePort undoes setFrontendPort for a request that has had no DNAT.
func restorePort() nft.Clause {
	return writeFromFlow(*nft.LoadPort(0), expr.CtKeyPROTODST, originalTuple)
}

// ForDestinationsIn adds rules that act on a packet for a frontend in the set, also if the packet's port lies in a range.
func (r *Ruleset) ForDestinationsIn(c *nft.Chain, set Set, action ...nft.Clause) {
	c.Add(r.DestinationIn(set), slices.Concat(action...))
	r.forRanges(c, r.notIn(set), r.rangeIn(set), slices.Concat(action...))
}

// notIn keeps a rule for ranges from acting a second time on the frontend's own port.
func (r *Ruleset) notIn(set Set) nft.Clause {
	lacks := set.Lookup()
	lacks.Invert = true
	return append(r.LoadDestination(), lacks)
}

func (r *Ruleset) rangeIn(set Set) nft.Clause { return append(r.loadRangeKey(), set.Lookup()) }

// forRanges adds a rule to c if there are port ranges.
func (r *Ruleset) forRanges(c *nft.Chain, clauses ...nft.Clause) {
	if r.needs().PortRanges {
		c.Add(clauses...)
	}
}

// guardRanges has a guard chain check a tracked packet for a port range. c must run before DNAT.
func (r *Ruleset) guardRanges(c, guard *nft.Chain) {
	if !r.needs().PortRanges {
		return
	}
	asFrontend := r.Chain(guard.Name + "-of-ports")
	asFrontend.Add(r.setFrontendPort(), nft.Jump(guard.Name))
	asFrontend.Add(restorePort())
	c.Add(nft.CtState(expr.CtStateBitNEW), r.inRange(), nft.GoTo(asFrontend.Name))
}

// classifyRanges does for the first packet of a flow to a port range what dispatch does for a declared port.
func (r *Ruleset) classifyRanges(c *nft.Chain, hookName string, to targets) {
	if !r.needs().PortRanges {
		return
	}
	asFrontend := r.sharedChain("classify-"+hookName+"-port-ranges", func(c *nft.Chain) {
		c.Add(r.setFrontendPort(), nft.Jump(to.guard.byOurSets.Name))
		r.dispatchByAddress(c, to, restorePort())
		c.Add(restorePort())
	})
	c.Add(r.inRange(), nft.GoTo(asFrontend.Name))
}

// loadClusterIP loads the ClusterIP to which a port range's inside clients are steered. Their port stays as it is.
func (r *Ruleset) loadClusterIP() nft.Clause {
	return append(r.loadRangeKey(), SteerTo.loadValue(nft.Register))
}

// steerRange translates a flow for a port range to the ClusterIP.
func (r *Ruleset) steerRange() nft.Clause {
	return append(r.loadClusterIP(), &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(r.Number), RegAddrMin: nft.Register})
}

// steeredCopies returns alternative clauses that give the copy of a steered packet the ClusterIP as its destination. See setDestinationBy.
func (r *Ruleset) steeredCopies() []nft.Clause {
	ofPort := setDestinationBy(r.Family, SteerTo)
	if !r.needs().PortRanges {
		return []nft.Clause{ofPort}
	}
	return []nft.Clause{append(r.loadClusterIP(), r.WriteAddr(r.DestOffset, nft.Register, nft.IPChecksum)), ofPort}
}

// loadOriginalPortKey loads a frontend's key from the packet's address and its flow's original port. It is for a flow that
// TargetPorts has translated. The rule ends unless the flow has a DNAT.
func (r *Ruleset) loadOriginalPortKey() nft.Clause {
	return slices.Concat(nft.CtStatus(nft.StatusDstNAT), nft.Clause{
		r.LoadAddr(r.DestOffset),
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: r.WordsAfterAddr(0)},
		&expr.Ct{Key: expr.CtKeyPROTODST, Direction: originalTuple, Register: r.WordsAfterAddr(1)},
	})
}

// forUndeclaredPorts adds rules that act on a Service's packet whose port is in no ipset: a port of a range, or a target port.
func (r *Ruleset) forUndeclaredPorts(c *nft.Chain, action nft.Clause) {
	r.forRanges(c, r.inRange(), action)
	if r.needs().TargetPorts {
		c.Add(r.loadOriginalPortKey(), TargetPorts.hasKey(r.Family), action)
	}
}

// toTargetPorts adds a rule that translates a flow by TargetPorts or SteerToTargetPorts.
func (r *Ruleset) toTargetPorts(c *nft.Chain, by Set) {
	if r.needs().TargetPorts {
		c.Add(r.HasMarker(), r.dnatBy(by))
	}
}

// exemptTargetPorts ends a chain of verdicts for a flow that TargetPorts has translated. The packet's port may be another frontend's,
// whose verdict must not apply. Its own frontend has endpoints, or it would not be in that map.
func (r *Ruleset) exemptTargetPorts(c *nft.Chain) {
	if r.needs().TargetPorts {
		c.Add(r.loadOriginalPortKey(), nft.Clause{paused.Lookup()}, r.DropAs(SchedulerChange))
		c.Add(r.loadOriginalPortKey(), TargetPorts.hasKey(r.Family), nft.Return)
	}
}
