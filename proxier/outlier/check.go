package outlier

import (
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// check is one round of probes that tests whether a suspect is alive. A suspect is an endpoint that leaves connections
// unanswered, and a probe is a TCP connection from this node. A NetworkPolicy or a firewall can block a probe of a healthy
// endpoint. So silence counts only if a comparable probe is answered: by a sibling, which is another endpoint of the
// Service, or by another node.
type check struct {
	began     time.Time
	isRecheck bool
	// port is the endpoint's TCP port, or 0 if it has none.
	port uint16
	// endpoint holds the probes of the suspect, and is empty if the suspect has no TCP port or listensOnly is set. node
	// holds the probes of the suspect's node. It is empty until they start, and stays empty if that node has never answered,
	// since its silence would prove nothing.
	endpoint, node probes

	// listensOnly is set if the check sends the suspect no probe, and only watches for answers to clients. This is done
	// when the last probe was reset but clients still get no answer. A closed port would reset the clients too, so a
	// firewall must have forged the reset. Another probe would get another reset, which our rules would count as an
	// answer and so end the suspicion.
	listensOnly bool
	// ignoresReset is set if a reset counts as silence, because the endpoint was ejected while a firewall denied its
	// probes.
	ignoresReset bool

	// widened is set once the first probes have gone unanswered for one poll, and the probes of the sibling and the
	// nodes have been started.
	widened bool
	// sibling holds the probes of siblingIs, another endpoint of the Service. otherNode holds the probes of a node that
	// is neither this node nor the suspect's.
	sibling, otherNode probes
	siblingIs          endpoint
	// hasRemoteSibling is set if pickSibling met a sibling that is not on this node.
	hasRemoteSibling bool
}

func (d *detector) beginCheck(r *record, now time.Time) {
	c := &check{
		began: now, port: r.endpoint.tcpPort(r.suspicion.port),
		listensOnly: r.doubtsReset(now), ignoresReset: r.isEjected() && r.ejection.probesDenied,
	}
	if !c.listensOnly {
		c.endpoint = d.prober.probe(r.endpoint.Addr, c.port)
	}
	if c.port == 0 || r.isEjected() && r.ejection.Evidence == plan.NodeSilent {
		c.node = d.nodes.probe(r.endpoint.Node)
	}
	r.beginCheck(c)
}

// endpointOutcome returns the result of probing the suspect. An ICMP error from the suspect's address counts as silence,
// since only a firewall sends one. A reset counts as silence under ignoresReset. Under listensOnly, the result is pending
// for probeTimeout and then silent.
func (c *check) endpointOutcome(now time.Time) outcome {
	outcome := c.endpoint.outcome()
	switch {
	case c.listensOnly && now.Sub(c.began) < probeTimeout:
		return pending
	case c.listensOnly, outcome == rejected, outcome == reset && c.ignoresReset:
		return silent
	default:
		return outcome
	}
}

// siblingAnswers reports whether the sibling has answered its probe. Under listensOnly a reset is no answer, because a
// firewall is forging resets.
func (c *check) siblingAnswers() bool {
	outcome := c.sibling.outcome()
	return outcome == accepted || outcome == reset && !c.listensOnly
}

// advance updates a record with the latest results of probes and the latest answers to clients. It returns true if the
// record's check is complete, found the endpoint silent, and must now be assessed.
func (d *detector) advance(r *record, now time.Time) (awaitsAssessment bool) {
	switch {
	case r.check != nil && r.check.endpointOutcome(now) == accepted:
		r.acceptedProbe(now)
	case r.check != nil && r.check.endpointOutcome(now) == reset:
		r.resetProbe(now)
	case r.isSilent(now) && d.answeredSince(r.endpoint.Addr, r.lastChecked):
		r.answeredClient(now)
	}
	r.reconsider(now)

	c := r.check
	if c == nil {
		return false
	}
	if len(c.sibling) > 0 && !c.siblingAnswers() {
		r.listenToSibling(c.siblingIs.Addr)
	}
	switch {
	case c.node.outcome().hostIsUp() && (!c.widened || c.port == 0):
		r.alive(now, plan.NodeAnswers) // the node answers, and the check has no other probe to wait for
	case c.port == 0 && len(c.node) == 0:
		r.endCheck(now, plan.NothingToProbe)
	case c.port == 0 && c.node.outcome() == failed, c.port != 0 && c.endpointOutcome(now) == failed:
		r.endCheck(now, plan.ProbeFailed)
	case !c.widened && !r.isEjected() && !c.isRecheck:
		d.widen(r, now)
	case c.isPending(now):
	case c.widened:
		return true
	default:
		r.foundSilent(now, plan.AnswersClients) // the reason is kept only for a recheck, not for an ejected endpoint
	}
	return false
}

func (c *check) isPending(now time.Time) bool {
	switch outcome := c.endpointOutcome(now); {
	case outcome == pending:
		return true
	case outcome == silent && c.siblingAnswers() && c.node.outcome().hostIsUp():
		return false
	}
	return slices.ContainsFunc([]probes{c.node, c.sibling, c.otherNode}, func(p probes) bool { return p.outcome() == pending })
}

// widen starts the probes for comparison: of a sibling, of the suspect's node, and of a third node. No sibling is probed if
// the suspect has no TCP port, or if a policy seems to deny its probes. A third node is probed only if the suspect's node
// is.
func (d *detector) widen(r *record, now time.Time) {
	c := r.check
	c.widened = true
	if c.port != 0 && !r.probesDenied(now) {
		c.siblingIs, c.hasRemoteSibling = d.pickSibling(r, now)
	}
	if c.siblingIs.Endpoint != nil {
		c.sibling = d.prober.probe(c.siblingIs.Addr, c.siblingIs.tcpPort(r.suspicion.port))
	}
	if c.port != 0 {
		c.node = d.nodes.probe(r.endpoint.Node)
	}
	if len(c.node) > 0 {
		c.otherNode = d.nodes.probeOther(r.endpoint.Node)
	}
}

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
// useful. hasRemote says whether the search met a sibling on another node than this one.
func (d *detector) pickSibling(r *record, now time.Time) (best endpoint, hasRemote bool) {
	bestRank := useless
	looked := 0
	for addr, e := range r.service.endpoints {
		if !r.isSibling(addr) || e.tcpPort(r.suspicion.port) == 0 {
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
