package outlier

import (
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// check asks whether an endpoint lives. A NetworkPolicy may deny the node's probe too, and a
// firewall those between nodes, so a silence counts only if the like of it is answered elsewhere.
type check struct {
	began     time.Time
	isRecheck bool
	// port is the endpoint's TCP port, or 0 if it has none.
	port uint16
	// endpoint is empty without a port, and node if the node's silence would prove nothing.
	endpoint, node probes

	// listensOnly is set if the endpoint is not probed, because its last probe was reset and its clients still get
	// no answer. A closed port would reset them too, so a firewall forged that reset. The kernel takes each such reset
	// for an answer, and ends the suspicion.
	listensOnly bool
	// ignoresReset is set for an endpoint that was ejected although its probes are denied.
	ignoresReset bool

	// widened is set once the first probes have gone unanswered for one poll, and the rest are out.
	widened bool
	// sibling asks another endpoint of the Service, which is siblingIs, and otherNode a third node.
	sibling, otherNode probes
	siblingIs          endpoint
	// hasRemoteSibling is set if the Service has another ready endpoint that is not on this node.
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

// endpointOutcome counts a firewall's answer as silence.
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

// siblingAnswers reports whether the sibling has answered its probe. Where a firewall forges resets, a reset is no answer.
func (c *check) siblingAnswers() bool {
	outcome := c.sibling.outcome()
	return outcome == accepted || outcome == reset && !c.listensOnly
}

// follow moves a record on, and reports whether its check has found it silent and awaits a verdict.
func (d *detector) follow(r *record, now time.Time) (awaitsVerdict bool) {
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
		r.alive(now, plan.NodeAnswers) // its node is all that there was to ask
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
		r.foundSilent(now, plan.AnswersClients) // unless it is ejected, this was a recheck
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

// siblingsLookedAt bounds the search in a large Service. It starts at random.
const siblingsLookedAt = 64

// siblingRank orders other endpoints by how much their answer would say.
type siblingRank uint8

const (
	useless      siblingRank = iota
	deniesProbes             // it can only answer clients
	onThisNode
	onSuspectsNode
	onThirdNode
)

// pickSibling returns the ready endpoint whose answer would say the most, if there is one.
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
	case local && suspected: // the client gets no answer there either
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
