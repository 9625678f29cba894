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
	// nodeProbedAt is the time of the poll that filled in node.
	nodeProbedAt time.Time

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
	// spares are probed in the sibling's place, since the sibling may be dead too.
	spares []spareSibling
	// hasRemoteSibling is set if pickSibling met a sibling that is not on this node.
	hasRemoteSibling bool
}

func (d *detector) beginCheck(r *record, now time.Time) {
	c := &check{
		began: now, port: r.endpoint.tcpPort(r.suspicion.port),
		listensOnly: r.doubtsReset(now), ignoresReset: r.isEjected() && r.ejection.probesDenied,
	}
	tries := allTries
	if r.isEjected() {
		tries = oneTry
	}
	if !c.listensOnly {
		c.endpoint = d.prober.probe(tries, r.endpoint.Addr, c.port)
	}
	if c.port == 0 || r.isEjected() && r.ejection.Evidence == plan.NodeSilent {
		c.node = d.nodes.probe(r.endpoint.Node, tries, now)
		c.nodeProbedAt = now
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
func (c *check) siblingAnswers() bool { return c.isSiblingsAnswer(c.sibling.outcome()) }

func (c *check) isSiblingsAnswer(outcome outcome) bool {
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
	if len(c.sibling) > 0 {
		d.followSibling(r, now)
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
// is, and has not answered yet. The sibling or the node is not probed again if it has just answered another check, after
// the suspect's connections began to go unanswered.
func (d *detector) widen(r *record, now time.Time) {
	c := r.check
	c.widened = true
	if c.port != 0 && !r.probesDenied(now) {
		c.siblingIs, c.hasRemoteSibling = d.pickSibling(r, now)
	}
	if c.siblingIs.Endpoint != nil {
		c.sibling = d.prober.probeUnlessAnswered(r.suspicion.since, allTries, c.siblingIs.Addr, c.siblingIs.tcpPort(r.suspicion.port))
	}
	if c.port != 0 {
		c.node = d.nodes.probe(r.endpoint.Node, allTries, r.suspicion.since)
		c.nodeProbedAt = now
	}
	if len(c.node) > 0 && !c.node.outcome().hostIsUp() {
		c.otherNode = d.nodes.probeOther(r.endpoint.Node, now)
	}
}
