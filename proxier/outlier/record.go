package outlier

import (
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

const (
	// The pause between checks of an endpoint that stays in doubles up to a limit. That is
	// longer without TCP, where a one-way sender keeps a healthy endpoint under suspicion.
	firstPause, longestPause, longestPauseWithoutTCP = time.Second, 4 * time.Second, 16 * time.Second
	// An ejected endpoint is checked all the time.
	pauseWhileEjected = time.Second

	// deadAfter is how long a silence lasts before held connections are reset.
	deadAfter = 15 * time.Second
	// An endpoint stays out for at least firstHold, and for twice as long with each flap.
	firstHold, longestHold = 5 * time.Second, 5 * time.Minute
	// answerCountsFor is how long an answer to a client outweighs the silence of probes.
	answerCountsFor = 2 * time.Minute
	// resetCountsFor is how long after a probe's reset a new suspicion shows that the reset was forged.
	resetCountsFor = longestPauseWithoutTCP + longestPause
	// explainFor is how long after a suspicion the dump says why it led to no ejection.
	explainFor = time.Minute
	// forgetAfter is how long flaps, and probes that are denied, are remembered without a new suspicion.
	forgetAfter = 10 * time.Minute
)

// record is the life cycle of an endpoint that has left connections unanswered. Only this file changes it.
//
//	suspected → checked → (ejected → dead →) back → forgotten
type record struct {
	service  *service
	endpoint endpoint

	suspicion suspicion
	check     *check    // nil between checks
	ejection  *ejection // nil while it is in

	// lastChecked is when the latest check began or ended, or an answer was last taken in.
	lastChecked time.Time
	pause       time.Duration
	// silentAt is when a check last found it silent; zero once it has answered.
	silentAt    time.Time
	listenUntil time.Time
	// deniedAt is when it last showed that it lives while the node's probes got no answer; zero once one has.
	deniedAt time.Time
	// recheck asks for a check although there is no suspicion.
	recheck bool
	// resetAt is when a probe was last reset, and resetIsNew is set until the next check.
	resetAt    time.Time
	resetIsNew bool
	// siblings are the latest other endpoints that missed a probe in its checks. They may still answer clients.
	siblings [2]netip.Addr
	// notEjected is zero while it is ejected, or no suspect.
	notEjected plan.NotEjected

	flaps      int
	returnedAt time.Time // when it last came back in a way that makes the next ejection a flap
}

// suspicion is the latest that the kernel has said against an endpoint.
type suspicion struct {
	port        cluster.SlicePort
	since, seen time.Time
	connections uint64
}

type ejection struct {
	plan.Ejection
	verdict
	silentSince, holdUntil time.Time
	// trialAt is when it gets connections again without having answered: its probes may only be denied.
	trialAt time.Time
	// answers is set while it answers again, and only waits for the end of its hold.
	answers bool
}

func (r *record) isEjected() bool                { return r.ejection != nil }
func (r *record) isDead() bool                   { return r.isEjected() && r.ejection.Dead }
func (r *record) isHeld() bool                   { return r.isEjected() && r.ejection.answers }
func (r *record) isSuspected(now time.Time) bool { return r.suspicion.seen.Equal(now) }

// wasSuspected outlasts a suspicion, since the answer to the node's own probe ends one although its clients still get none.
func (r *record) wasSuspected(now time.Time) bool { return now.Sub(r.suspicion.seen) < longestPause }

// isSibling reports whether an address is that of another ready endpoint of the Service, in the same family.
func (r *record) isSibling(addr netip.Addr) bool {
	e, found := r.service.endpoints[addr]
	return found && e.Ready && addr != r.endpoint.Addr && addr.Is6() == r.endpoint.Addr.Is6()
}

func (r *record) wasReset(now time.Time) bool { return now.Sub(r.resetAt) < resetCountsFor }

// doubtsReset reports whether a new suspicion has followed the reset of its latest probe.
func (r *record) doubtsReset(now time.Time) bool {
	return r.resetIsNew && r.wasReset(now) && !r.isEjected() && !r.recheck
}

func (r *record) wasFoundSilent(now time.Time) bool { return now.Sub(r.silentAt) < 2*longestPause }

// probesDenied reports whether the silence of its probes proves nothing for now.
func (r *record) probesDenied(now time.Time) bool { return now.Sub(r.deniedAt) < answerCountsFor }

// isSilent reports whether the endpoint has missed a probe lately, or is missing one now.
func (r *record) isSilent(now time.Time) bool {
	return r.isEjected() || r.check != nil && r.check.widened || r.wasFoundSilent(now)
}

// wantsListening outlasts the pause between checks, so that a run of them does not add and remove the rules each time.
func (r *record) wantsListening(now time.Time) bool {
	if r.isSilent(now) {
		r.listenUntil = now.Add(2 * longestPause)
	}
	return now.Before(r.listenUntil)
}

func (r *record) listenToSibling(addr netip.Addr) {
	if r.siblings[0] != addr {
		r.siblings = [...]netip.Addr{addr, r.siblings[0]}
	}
}

// explain notes why it is not ejected, for the log and the dump.
func (r *record) explain(why plan.NotEjected) {
	if !r.isEjected() && why != r.notEjected {
		r.notEjected = why
		r.service.suspectsChanged = true
	}
}

func (r *record) forgettable(now time.Time) bool {
	if !r.endpoint.Ready && !r.endpoint.Serving {
		return !r.isEjected() || r.isDead() // Kubernetes has caught up
	}
	return !r.isEjected() && r.check == nil && now.Sub(r.suspicion.seen) > forgetAfter && now.Sub(r.returnedAt) > forgetAfter
}

// suspect takes each of its unanswered ports, at every poll. TCP says more than the others, and an older one more than a newer.
func (r *record) suspect(next suspicion) {
	last := r.suspicion
	if next.seen.Sub(last.seen) > 2*longestPauseWithoutTCP {
		r.pause = 0
	}
	lastTCP := last.port.Protocol == ipvs.TCP
	nextTCP := next.port.Protocol == ipvs.TCP
	if !r.isSuspected(next.seen) || nextTCP && !lastTCP || nextTCP == lastTCP && next.since.Before(last.since) {
		r.suspicion = next
	}
	if r.notEjected == 0 {
		r.explain(plan.NotChecked)
	}
}

func (r *record) checkDue(now time.Time) bool {
	rested := now.Sub(r.lastChecked)
	switch {
	case r.check != nil:
		return false
	case r.isEjected():
		return rested >= pauseWhileEjected
	case r.recheck:
		return true
	case r.suspicion.port.Protocol == ipvs.TCP:
		return r.isSuspected(now) && rested >= min(r.pause, longestPause)
	default:
		return r.isSuspected(now) && rested >= r.pause
	}
}

func (r *record) beginCheck(c *check) {
	c.isRecheck = r.recheck
	r.check = c
	r.lastChecked = c.began
	r.recheck = false
	r.resetIsNew = false
}

func (r *record) endCheck(now time.Time, why plan.NotEjected) {
	if r.check != nil && !r.isEjected() {
		r.pause = min(max(2*r.pause, firstPause), longestPauseWithoutTCP)
	}
	r.check = nil
	r.lastChecked = now
	r.explain(why)
}

// acceptedProbe follows a handshake with the node's own probe.
func (r *record) acceptedProbe(now time.Time) {
	r.deniedAt = time.Time{}
	r.resetAt = time.Time{}
	r.alive(now, plan.AcceptsProbes)
}

// resetProbe takes a reset for the endpoint's answer, until its clients go unanswered again.
func (r *record) resetProbe(now time.Time) {
	r.resetAt = now
	r.resetIsNew = true
	r.alive(now, plan.ResetsProbes)
}

// answeredClient follows an answer to a client while the probes get none. Either they are
// denied, or it has just come back; one more check tells which.
func (r *record) answeredClient(now time.Time) {
	if r.check != nil && r.check.isRecheck {
		return
	}
	r.recheck = !r.probesDenied(now)
	r.deniedAt = now
	if r.isEjected() {
		r.ejection.trialAt = now // it may say no more before the hold is over
	}
	r.alive(now, plan.AnswersClients)
}

func (r *record) alive(now time.Time, why plan.NotEjected) {
	r.endCheck(now, why)
	r.silentAt = time.Time{}
	switch e := r.ejection; {
	case e == nil:
	case now.Before(e.holdUntil):
		r.service.changed = r.service.changed || e.Dead
		e.silentSince = now
		e.Dead = false
		e.answers = true
	default:
		r.returnAfterAnswer(now)
	}
}

// foundSilent ends a check that got no answer.
func (r *record) foundSilent(now time.Time, why plan.NotEjected) {
	e := r.ejection
	if e != nil {
		e.answers = false
	}
	if e != nil && !e.Dead && r.check.began.Sub(e.silentSince) >= deadAfter {
		// Probes that are denied, or were once, are no reason to end connections.
		e.Dead = r.deniedAt.IsZero() && !e.probesDenied || e.Evidence == plan.NodeSilent
		r.service.changed = r.service.changed || e.Dead
	}
	r.silentAt = now
	r.endCheck(now, why)
}

func (r *record) eject(v verdict, now time.Time) {
	if now.Sub(r.returnedAt) > forgetAfter {
		r.flaps = 0
	} else if r.holdTime() < longestHold {
		r.flaps++
	}
	r.ejection = &ejection{
		Ejection: plan.Ejection{Evidence: v.evidence}, verdict: v, silentSince: r.suspicion.since,
		holdUntil: now.Add(r.holdTime()), trialAt: now.Add(v.trialAfter),
	}
	r.pause = 0
	r.siblings = [2]netip.Addr{}
	r.service.changed = true
}

func (r *record) holdTime() time.Duration { return min(firstHold<<r.flaps, longestHold) }

func (r *record) returnAfterAnswer(now time.Time) {
	r.returnedAt = now
	r.readmit(0)
}

func (r *record) readmit(why plan.NotEjected) {
	r.ejection = nil
	r.check = nil
	r.pause = 0
	r.service.changed = true
	r.explain(why)
}

// reconsider takes back an ejection that no answer may ever end, or that has proved to be a client's fault.
func (r *record) reconsider(now time.Time) {
	e := r.ejection
	if e == nil {
		if now.Sub(r.suspicion.seen) > explainFor {
			r.explain(0)
		}
		return
	}
	// The same client now goes unanswered at an endpoint that is known to live.
	if witness := r.service.records[e.witness]; witness != nil && witness.failsClientsOf(r, now) && !e.Dead {
		r.deniedAt = now
		r.readmit(plan.ClientFailsElsewhere)
	} else if now.After(e.trialAt) && now.After(e.holdUntil) {
		if e.probesDenied {
			r.returnedAt = now // so that a trial that fails counts as a flap
		}
		r.readmit(plan.OnTrial)
	}
}

// failsClientsOf reports whether it is under the same suspicion as another. A single UDP query may only be slow.
func (r *record) failsClientsOf(other *record, now time.Time) bool {
	protocol := r.suspicion.port.Protocol
	return r.isSuspected(now) && protocol == other.suspicion.port.Protocol && (protocol == ipvs.TCP || r.suspicion.connections > 1)
}
