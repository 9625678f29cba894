package outlier

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// An endpoint that never answers a probe gets connections again after a while, sooner the weaker the evidence was.
const (
	trialAfter             = 10 * time.Minute
	trialAfterLocalSibling = time.Minute
	// This one comes before deadAfter, so one connection alone has no other reset.
	trialAfterOneConnection = 10 * time.Second
	// Where probes are known to be denied, only a trial can end an ejection. The hold makes each later one wait longer.
	trialAfterDeniedProbes = 10 * time.Second
)

// suspendedFor outlasts the pause between the checks that keep a suspension up.
const suspendedFor = 2 * longestPauseWithoutTCP

// verdict is what a check that found an endpoint silent comes to.
type verdict struct {
	evidence   plan.Evidence // zero if the silence proves nothing
	trialAfter time.Duration
	// witness, if valid, is the other endpoint whose answer is all that the evidence rests on, although a
	// NetworkPolicy may deny the suspect's clients there too.
	witness netip.Addr
	// nodeIsDead is set if the suspect's node is silent too, which no overload of a pod explains.
	nodeIsDead bool
	// probesDenied is set if the check shows that no probe reaches the suspect.
	probesDenied bool
	// notThisNode is set if the check shows that this node reaches others.
	notThisNode bool
}

// judge weighs a check that found an endpoint silent to probes and to clients.
func (d *detector) judge(r *record, now time.Time) verdict {
	c := r.check
	siblingAnswers := c.siblingAnswers()
	siblingIsLocal := siblingAnswers && c.siblingIs.Node == d.NodeName
	v := verdict{trialAfter: trialAfter, nodeIsDead: c.foundNodeDead(r.endpoint.Node)}
	v.notThisNode = r.endpoint.Node == d.NodeName || v.nodeIsDead && len(c.otherNode) > 0
	switch {
	case siblingAnswers && (!siblingIsLocal || r.endpoint.Node == d.NodeName):
		v.evidence = plan.EndpointSilent
		v.notThisNode = v.notThisNode || c.siblingIs.Node != r.endpoint.Node
	case v.nodeIsDead:
		v.evidence = plan.NodeSilent

	// No NetworkPolicy keeps a node from its own pods, so their answer to a probe says little.
	// But it would keep the client from them, and the sibling has left no connection unanswered.
	case siblingIsLocal && r.suspicion.connections > 1:
		v.restOn(c.siblingIs, trialAfterLocalSibling)
	case siblingIsLocal && !c.hasRemoteSibling && r.suspicion.port.Protocol == ipvs.TCP:
		v.restOn(c.siblingIs, trialAfterOneConnection)

	// A policy that denies the node's probes at every endpoint leaves only the clients to go by.
	case c.port != 0 && !r.probesDenied(now) && r.suspicion.connections > 1:
		if sibling, found := d.siblingThatServes(r, now); found {
			v.restOn(sibling, trialAfterDeniedProbes)
			v.probesDenied = true
			v.notThisNode = v.notThisNode || sibling.Node != d.NodeName
		}
	}
	if c.listensOnly && v.evidence == plan.EndpointSilent {
		v.probesDenied = true
		v.trialAfter = trialAfterDeniedProbes
	}
	return v
}

func (v *verdict) restOn(witness endpoint, trialAfter time.Duration) {
	v.evidence = plan.EndpointSilent
	v.witness = witness.Addr
	v.trialAfter = trialAfter
}

// foundNodeDead reports whether the suspect's node is silent, and so is its other pod if one was asked, while a third node answers.
func (c *check) foundNodeDead(node string) bool {
	if c.siblingAnswers() && c.siblingIs.Node == node {
		return false
	}
	return c.node.outcome() == silent && (len(c.otherNode) == 0 || c.otherNode.outcome().hostIsUp())
}

// siblingThatServes finds another endpoint that has answered a client since the suspicion began, and leaves none unanswered.
func (d *detector) siblingThatServes(r *record, now time.Time) (endpoint, bool) {
	for _, addr := range r.siblings {
		other := r.service.records[addr]
		if r.isSibling(addr) && d.answeredSince(addr, r.suspicion.since) && (other == nil || !other.wasSuspected(now)) {
			return r.service.endpoints[addr], true
		}
	}
	return endpoint{}, false
}

// decide ends the checks that have found their endpoints silent.
func (d *detector) decide(checked, all []*record, now time.Time) {
	if len(checked) == 0 {
		return
	}
	cutOff := d.silentServices(all, now)
	for _, r := range checked {
		// An answer to any new connection ends a suspicion, so this one must be older than the check.
		if !r.isSuspected(now) || r.suspicion.since.After(r.check.began) {
			r.foundSilent(now, plan.NotChecked)
			continue
		}
		v := d.judge(r, now)
		switch {
		case !v.notThisNode && cutOff[r.service]:
			r.foundSilent(now, plan.ThisNodeCutOff)
			d.suspend(cutOff, now)
		case v.evidence == 0 && r.probesDenied(now):
			r.foundSilent(now, plan.AnswersClients)
		case v.evidence == 0:
			r.foundSilent(now, plan.NoOtherAnswers)
		case !v.nodeIsDead && !r.hasRoomToEject(now):
			r.foundSilent(now, plan.EjectionLimit)
		default:
			r.foundSilent(now, 0)
			r.eject(v, now)
		}
	}
}

// suspend also takes back the ejections that came before the rest of the silence had shown.
func (d *detector) suspend(services map[*service]bool, now time.Time) {
	d.suspendedUntil = now.Add(suspendedFor)
	for s := range services {
		for _, r := range s.records {
			if r.isEjected() && !r.isDead() && !r.ejection.notThisNode {
				r.readmit(plan.ThisNodeCutOff)
			}
		}
	}
}

// silentServices is empty unless several Services have a silent endpoint, and most of their endpoints, or
// most endpoints of most of them, are silent. Then it holds the ones with several endpoints, of which
// half or more are silent: one tenant's dead endpoints must not switch off detection for the rest.
func (d *detector) silentServices(records []*record, now time.Time) map[*service]bool {
	// A pod may be silent in one family or in both, so the family with more counts.
	type tally struct{ silent, dead [2]int }
	type ofService struct {
		*service
		addr netip.Addr
	}
	tallies := map[*service]tally{}
	silence := map[ofService]bool{}
	for _, r := range records {
		if r.isDead() {
			t := tallies[r.service]
			t.dead[familyIndex(r.endpoint.Addr)]++ // that was earlier
			tallies[r.service] = t
		} else if r.isSilent(now) && !r.isHeld() && !r.probesDenied(now) && !r.wasReset(now) {
			silence[ofService{r.service, r.endpoint.Addr}] = true
		}
		// No client may have tried the sibling yet.
		if r.check != nil && r.check.sibling.outcome() == silent && !d.answeredSince(r.check.siblingIs.Addr, r.suspicion.since) {
			silence[ofService{r.service, r.check.siblingIs.Addr}] = true
		}
	}
	for e := range silence {
		t := tallies[e.service]
		t.silent[familyIndex(e.addr)]++
		tallies[e.service] = t
	}
	maps.DeleteFunc(tallies, func(_ *service, t tally) bool { return t.silent == [2]int{} })
	services := map[*service]bool{}
	allSilent := 0
	allReady := 0
	mostlySilent := 0
	for s, t := range tallies {
		count := slices.Max(t.silent[:])
		ready := slices.Max(s.ready[:]) - slices.Max(t.dead[:])
		allSilent = allSilent + count
		allReady = allReady + ready
		if ready > 1 && 2*count >= ready {
			services[s] = true
		}
		if 2*count > ready {
			mostlySilent++
		}
	}
	if len(tallies) < 2 || 2*allSilent <= allReady && 2*mostlySilent <= len(tallies) {
		return nil
	}
	return services
}
