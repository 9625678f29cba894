package outlier

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// An ejected endpoint that never answers a probe is readmitted on trial after one of these times: it gets connections again,
// to see whether it answers them. Weaker evidence gives a shorter time.
const (
	trialAfter             = 10 * time.Minute
	trialAfterLocalSibling = time.Minute
	// trialAfterOneConnection is shorter than deadAfter, so that one lost connection never causes the endpoint's other
	// connections to be reset.
	trialAfterOneConnection = 10 * time.Second
	// trialAfterDeniedProbes is short because, where probes are denied, only a trial can end an ejection. The hold, the
	// least time that an endpoint stays ejected, grows with each failed trial and so delays the next.
	trialAfterDeniedProbes = 10 * time.Second
)

// suspendedFor is how long one check keeps detection suspended. It is longer than the pause between checks, so the
// suspension has no gaps while the silence lasts.
const suspendedFor = 2 * longestPauseWithoutTCP

// assessment is the conclusion from a check that found an endpoint silent: how strong the evidence for an ejection is.
type assessment struct {
	evidence   plan.Evidence // zero if the silence proves nothing
	trialAfter time.Duration
	// witness, if valid, is the sibling (another endpoint of the Service) whose answer is the only evidence. That evidence
	// is weak, because a NetworkPolicy may deny the suspect's clients at the sibling too.
	witness netip.Addr
	// nodeIsDead is set if the suspect's node is silent too, which no overload of a pod explains.
	nodeIsDead bool
	// probesDenied is set if the check shows that no probe reaches the suspect.
	probesDenied bool
	// notThisNode is set if a fault in this node's network cannot explain the silence: the suspect is on this node, or the
	// check shows that this node reaches others.
	notThisNode bool
}

// assess weighs the evidence of a check that found an endpoint silent both to probes and to clients.
func (d *detector) assess(r *record, now time.Time) assessment {
	c := r.check
	siblingAnswers := c.siblingAnswers()
	siblingIsLocal := siblingAnswers && c.siblingIs.Node == d.NodeName
	a := assessment{trialAfter: trialAfter, nodeIsDead: c.foundNodeDead(r.endpoint.Node)}
	a.notThisNode = r.endpoint.Node == d.NodeName || a.nodeIsDead && len(c.otherNode) > 0
	switch {
	case siblingAnswers && (!siblingIsLocal || r.endpoint.Node == d.NodeName):
		a.evidence = plan.EndpointSilent
		a.notThisNode = a.notThisNode || c.siblingIs.Node != r.endpoint.Node
	case a.nodeIsDead:
		a.evidence = plan.NodeSilent

	// A NetworkPolicy never blocks a node's probes of its own pods, so a local sibling's answer proves little. But a
	// policy that blocked the client would block it at the sibling too, and the sibling has left no connection
	// unanswered.
	case siblingIsLocal && r.suspicion.connections > 1:
		a.restOn(c.siblingIs, trialAfterLocalSibling)
	case siblingIsLocal && !c.hasRemoteSibling && r.suspicion.port.Protocol == ipvs.TCP:
		a.restOn(c.siblingIs, trialAfterOneConnection)

	// If a policy denies this node's probes at every endpoint, the only evidence is that a sibling answers clients.
	case c.port != 0 && !r.probesDenied(now) && r.suspicion.connections > 1:
		if sibling, found := d.siblingThatServes(r, now); found {
			a.restOn(sibling, trialAfterDeniedProbes)
			a.probesDenied = true
			a.notThisNode = a.notThisNode || sibling.Node != d.NodeName
		}
	}
	if c.listensOnly && a.evidence == plan.EndpointSilent {
		a.probesDenied = true
		a.trialAfter = trialAfterDeniedProbes
	}
	return a
}

func (a *assessment) restOn(witness endpoint, trialAfter time.Duration) {
	a.evidence = plan.EndpointSilent
	a.witness = witness.Addr
	a.trialAfter = trialAfter
}

// foundNodeDead reports whether the suspect's node is dead. The node must be silent, and no sibling on that node may
// have answered. If a third node was probed, that node must have answered.
func (c *check) foundNodeDead(node string) bool {
	if c.siblingAnswers() && c.siblingIs.Node == node {
		return false
	}
	return c.node.outcome() == silent && (len(c.otherNode) == 0 || c.otherNode.outcome().hostIsUp())
}

// siblingThatServes returns a sibling from r.siblings that has answered a client since the suspicion began, and has not
// lately been a suspect itself.
func (d *detector) siblingThatServes(r *record, now time.Time) (endpoint, bool) {
	for _, addr := range r.siblings {
		other := r.service.records[addr]
		if r.isSibling(addr) && d.answeredSince(addr, r.suspicion.since) && (other == nil || !other.wasSuspected(now)) {
			return r.service.endpoints[addr], true
		}
	}
	return endpoint{}, false
}

// decide ends the checks that found their endpoints silent. For each such record in checked, it ejects the endpoint or
// records why not.
func (d *detector) decide(checked, all []*record, now time.Time) {
	if len(checked) == 0 {
		return
	}
	cutOff := d.silentServices(all, now)
	for _, r := range checked {
		// Any answered connection ends a suspicion. If the suspicion has ended or restarted since the check began, the
		// endpoint has answered in the meantime.
		if !r.isSuspected(now) || r.suspicion.since.After(r.check.began) {
			r.foundSilent(now, plan.NotChecked)
			continue
		}
		a := d.assess(r, now)
		switch {
		case !a.notThisNode && cutOff.Has(r.service):
			r.foundSilent(now, plan.ThisNodeCutOff)
			d.suspend(cutOff, now)
		case a.evidence == 0 && r.probesDenied(now):
			r.foundSilent(now, plan.AnswersClients)
		case a.evidence == 0:
			r.foundSilent(now, plan.NoOtherAnswers)
		case !a.nodeIsDead && !r.hasRoomToEject(now):
			r.foundSilent(now, plan.EjectionLimit)
		default:
			r.foundSilent(now, 0)
			r.eject(a, now)
		}
	}
}

// suspend marks detection as suspended, because this node may be the one that is cut off. It also readmits the endpoints of
// these Services that were ejected before that became clear, unless they are dead (silent for so long that their connections
// were reset) or their assessment has notThisNode set.
func (d *detector) suspend(services sets.Set[*service], now time.Time) {
	d.suspendedUntil = now.Add(suspendedFor)
	for s := range services {
		for _, r := range s.records {
			if r.isEjected() && !r.isDead() && !r.ejection.notThisNode {
				r.readmit(plan.ThisNodeCutOff)
			}
		}
	}
}

// silentServices returns the Services in which ejections must be withheld because this node may be cut off.
//
// The node may be cut off if at least two Services have a silent endpoint, and either most of their endpoints together
// are silent, or most of those Services are mostly silent. Otherwise the result is nil.
//
// The result holds only the Services with several endpoints of which at least half are silent. So one tenant's dead
// endpoints cannot switch off detection for other Services.
func (d *detector) silentServices(records []*record, now time.Time) sets.Set[*service] {
	// Endpoints are counted for each IP family, and the larger count is used. A dual-stack pod thus counts once.
	type tally struct{ silent, dead [2]int }
	type ofService struct {
		*service
		addr netip.Addr
	}
	tallies := map[*service]tally{}
	silence := sets.New[ofService]()
	for _, r := range records {
		if r.isDead() {
			t := tallies[r.service]
			t.dead[familyIndex(r.endpoint.Addr)]++ // an old failure, which counts neither as silent nor as ready
			tallies[r.service] = t
		} else if r.isSilent(now) && !r.isHeld() && !r.probesDenied(now) && !r.wasReset(now) {
			silence.Insert(ofService{r.service, r.endpoint.Addr})
		}
		// A sibling that missed its probe counts as silent too, even if no client has tried it yet.
		if r.check != nil && r.check.sibling.outcome() == silent && !d.answeredSince(r.check.siblingIs.Addr, r.suspicion.since) {
			silence.Insert(ofService{r.service, r.check.siblingIs.Addr})
		}
	}
	for e := range silence {
		t := tallies[e.service]
		t.silent[familyIndex(e.addr)]++
		tallies[e.service] = t
	}
	maps.DeleteFunc(tallies, func(_ *service, t tally) bool { return t.silent == [2]int{} })
	services := sets.New[*service]()
	allSilent := 0
	allReady := 0
	mostlySilent := 0
	for s, t := range tallies {
		count := slices.Max(t.silent[:])
		ready := slices.Max(s.ready[:]) - slices.Max(t.dead[:])
		allSilent += count
		allReady += ready
		if ready > 1 && 2*count >= ready {
			services.Insert(s)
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
