package outlier

import (
	"net/netip"
	"slices"
	"time"
)

// This file chooses the siblings that a check probes for comparison. A sibling is another endpoint of the suspect's Service.

// siblingsLookedAt is how many endpoints pickSibling examines before it settles for the best so far. It goes on while it has
// found no useful sibling. The search follows map order, so it starts at a random endpoint.
const siblingsLookedAt = 64

// siblingRank orders a suspect's siblings by how much an answer from them would prove. Higher is better.
type siblingRank uint8

const (
	useless      siblingRank = iota
	deniesProbes             // probes do not reach the sibling, so only its answers to clients count
	onThisNode
	onSuspectsNode
	onThirdNode
)

// pickSibling returns the sibling with the highest rank among those that it examines, or the zero endpoint if none is
// useful. Within a rank, it prefers the Service's sibling that last answered a probe.
// hasRemote says whether the search met a sibling on another node than this one.
func (d *detector) pickSibling(r *record, now time.Time) (best endpoint, hasRemote bool) {
	bestRank := useless
	looked := 0
	mayProbe := func(e endpoint) bool {
		return r.isSibling(e.Addr) && e.tcpPort(r.suspicion.port) != 0 && !r.check.hasProbed(e)
	}
	for _, e := range r.service.endpoints {
		if !mayProbe(e) {
			continue
		}
		hasRemote = hasRemote || e.Node != d.NodeName
		rank := d.rankSibling(r, e, now)
		if rank > bestRank {
			best = e
			bestRank = rank
		}
		looked++
		if rank == onThirdNode || looked >= siblingsLookedAt && bestRank != useless {
			break
		}
	}
	last, found := r.service.endpoints[r.service.lastAnswered]
	if found && bestRank != useless && mayProbe(last) && d.rankSibling(r, last, now) == bestRank {
		best = last
	}
	return best, hasRemote
}

func (d *detector) rankSibling(r *record, e endpoint, now time.Time) siblingRank {
	other := r.service.records[e.Addr]
	local := e.Node == d.NodeName
	suspected := other != nil && other.wasSuspected(now) && other.suspicion.port.Protocol == r.suspicion.port.Protocol
	switch {
	case other != nil && other.isSilent(now) && !other.isHeld(), suspected && other.check != nil:
		return useless
	case local && suspected: // clients get no answer from this sibling either
		return useless
	case other != nil && other.probesDenied(now):
		return deniesProbes
	case local:
		return onThisNode
	case e.Node == r.endpoint.Node:
		return onSuspectsNode
	default:
		return onThirdNode
	}
}

// maxSpares is how many more siblings a check probes if the first does not answer. Each counts as a check in the limits.
const maxSpares = 3

type spareSibling struct {
	endpoint
	probes probes
}

// followSibling runs at each poll after a check has probed a sibling. While that sibling has not answered, it probes one more
// on another node than this one. The first spare to answer becomes the check's sibling.
func (d *detector) followSibling(r *record, now time.Time) {
	c := r.check
	for _, spare := range c.spares {
		if !c.siblingAnswers() && c.isSiblingsAnswer(spare.probes.outcome()) {
			c.siblingIs = spare.endpoint
			c.sibling = spare.probes
		}
	}
	if c.siblingAnswers() {
		r.service.lastAnswered = c.siblingIs.Addr
		return
	}
	if r.service.lastAnswered == c.siblingIs.Addr {
		r.service.lastAnswered = netip.Addr{}
	}
	r.listenToSibling(c.siblingIs.Addr)
	if c.sibling.outcome() != pending || len(c.spares) == maxSpares {
		return
	}
	// An answer from this node's own pod proves less, and must not hide that a sibling elsewhere is silent.
	next, _ := d.pickSibling(r, now)
	if next.Endpoint != nil && d.rankSibling(r, next, now) > onThisNode && d.limits.allowCheck(r.service.name.Namespace, now) {
		c.spares = append(c.spares, spareSibling{next, d.prober.probe(oneTry, next.Addr, next.tcpPort(r.suspicion.port))})
	}
}

// hasProbed reports whether the check has already probed this sibling.
func (c *check) hasProbed(sibling endpoint) bool {
	return c.siblingIs.Endpoint != nil && c.siblingIs.Addr == sibling.Addr ||
		slices.ContainsFunc(c.spares, func(spare spareSibling) bool { return spare.Addr == sibling.Addr })
}
