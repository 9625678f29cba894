package outlier

import (
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

const (
	// A suspect is an endpoint that leaves connections unanswered, and a check is one round of probes of it. The pause
	// between checks of a suspect that is not ejected doubles up to a limit. The limit is higher for UDP and SCTP, where a
	// client that expects no reply keeps a healthy endpoint under suspicion.
	firstPause, longestPause, longestPauseWithoutTCP = time.Second, 4 * time.Second, 16 * time.Second
	// pauseWhileEjected is the usual pause between checks of an ejected endpoint. While many are ejected and silent, the
	// pause is pausePerEjected for each of them, up to longestPauseWhileEjected.
	pauseWhileEjected, pausePerEjected, longestPauseWhileEjected = time.Second, 100 * time.Millisecond, 5 * time.Second

	// deadAfter is how long an ejected endpoint must be silent before its open connections are reset.
	deadAfter = 15 * time.Second
	// The hold is the least time that an endpoint stays ejected. It starts at firstHold, and doubles with each flap, up to
	// longestHold. A flap is an ejection within forgetAfter of a return. A hold can end early, for example when another
	// endpoint of the Service fails (keepCapacity).
	firstHold, longestHold = 5 * time.Second, 5 * time.Minute
	// answerCountsFor is how long an answer to a client outweighs the silence of probes.
	answerCountsFor = 2 * time.Minute
	// resetCountsFor is how long a probe's reset is remembered. A new suspicion within that time is taken to mean that a
	// firewall forged the reset.
	resetCountsFor = longestPauseWithoutTCP + longestPause
	// explainFor is how long after a suspicion the diagnostic dump still says why the endpoint was not ejected.
	explainFor = time.Minute
	// forgetAfter is how long a record, with its flaps and denied probes, is kept after the last suspicion or return. The
	// record of an endpoint that is neither ready nor serving goes sooner.
	forgetAfter = 10 * time.Minute
)

// record is the state of one endpoint that has left connections unanswered. Only this file changes a record. Its life
// cycle is:
//
//	suspected → checked → (ejected → dead →) readmitted → forgotten
type record struct {
	service  *service
	endpoint endpoint

	suspicion suspicion
	check     *check    // nil between checks
	ejection  *ejection // nil unless the endpoint is ejected

	// lastChecked is when the latest check began or ended, or when an answer from the endpoint was last recorded.
	lastChecked time.Time
	pause       time.Duration
	// silentAt is when a check last found the endpoint silent. Any answer sets it to zero.
	silentAt    time.Time
	listenUntil time.Time
	// deniedAt is when the endpoint last seemed alive although this node's probes got no answer, which suggests that a
	// policy denies the probes. An accepted probe sets it to zero.
	deniedAt time.Time
	// recheck asks for a check although there is no suspicion.
	recheck bool
	// resetAt is when a probe last got a TCP reset. resetIsNew is set from then until the next check begins.
	resetAt    time.Time
	resetIsNew bool
	// siblings are the last two other endpoints of the Service that had not answered a probe during this endpoint's checks.
	// The kernel records whether they answer clients.
	siblings [2]netip.Addr
	// notEjected says why the suspect is not ejected. It is zero if the endpoint is ejected or is no longer a suspect.
	notEjected plan.NotEjected

	flaps      int
	returnedAt time.Time // when the endpoint was last readmitted in a way that makes its next ejection a flap
}

// suspicion is the kernel's latest report of unanswered connections to one port of an endpoint. since is when they
// began to go unanswered, and seen is the time of the last poll that found them.
type suspicion struct {
	port        cluster.SlicePort
	since, seen time.Time
	connections uint64
}

type ejection struct {
	plan.Ejection
	assessment
	silentSince, holdUntil time.Time
	// trialAt is when the endpoint is readmitted on trial even without an answer, in case a policy only denies its
	// probes.
	trialAt time.Time
	// answers is set while the endpoint answers again and only waits for holdUntil. Such an endpoint is called held.
	answers bool
	// onlyWithNode is set if the check of the endpoint's node has ejected it, and not a check of its own.
	onlyWithNode bool
}

func (r *record) isEjected() bool                { return r.ejection != nil }
func (r *record) isDead() bool                   { return r.isEjected() && r.ejection.Dead }
func (r *record) isHeld() bool                   { return r.isEjected() && r.ejection.answers }
func (r *record) isSuspected(now time.Time) bool { return r.suspicion.seen.Equal(now) }

// wasSuspected reports whether the endpoint is a suspect now or was one in the last few seconds. The margin is needed
// because an answer to this node's own probe ends a suspicion, even if clients still get no answer.
func (r *record) wasSuspected(now time.Time) bool { return now.Sub(r.suspicion.seen) < longestPause }

// isSibling reports whether an address is that of another ready endpoint of the Service, in the same family.
func (r *record) isSibling(addr netip.Addr) bool {
	e, found := r.service.endpoints[addr]
	return found && e.Ready && addr != r.endpoint.Addr && addr.Is6() == r.endpoint.Addr.Is6()
}

func (r *record) wasReset(now time.Time) bool { return now.Sub(r.resetAt) < resetCountsFor }

// doubtsReset reports whether the next check must treat the latest probe's reset as forged by a firewall. It is called when
// a check begins. Unless the endpoint is ejected or a recheck is due, that means that clients have gone unanswered again
// since the reset.
func (r *record) doubtsReset(now time.Time) bool {
	return r.resetIsNew && r.wasReset(now) && !r.isEjected() && !r.recheck
}

func (r *record) wasFoundSilent(now time.Time) bool { return now.Sub(r.silentAt) < 2*longestPause }

// probesDenied reports whether the endpoint lately seemed alive while its probes got no answer. A silent probe then
// proves nothing.
func (r *record) probesDenied(now time.Time) bool { return now.Sub(r.deniedAt) < answerCountsFor }

// isSilent reports whether the endpoint is ejected, has missed a probe lately, or is missing one now. It is true of a held
// endpoint too.
func (r *record) isSilent(now time.Time) bool {
	return r.isEjected() || r.check != nil && r.check.widened || r.wasFoundSilent(now)
}

// wantsListening reports whether the kernel should record this endpoint's answers to clients. It stays true for longer
// than the pause between checks, so that the rules are not added and removed for every check.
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

// explain records why the endpoint is not ejected, for the log and the dump.
func (r *record) explain(why plan.NotEjected) {
	if !r.isEjected() && why != r.notEjected {
		r.notEjected = why
		r.service.suspectsChanged = true
	}
}

func (r *record) forgettable(now time.Time) bool {
	if !r.endpoint.Ready && !r.endpoint.Serving {
		return !r.isEjected() || r.isDead() // Kubernetes now also knows that the endpoint is down
	}
	return !r.isEjected() && r.check == nil && now.Sub(r.suspicion.seen) > forgetAfter && now.Sub(r.returnedAt) > forgetAfter
}

// suspect records a suspicion. Each poll calls it once for each unanswered port of the endpoint. Among the suspicions
// of one poll, it keeps a TCP port before other protocols, and then the oldest.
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

// checkDue reports whether the next check should begin. silentPause is the pause for an endpoint that is ejected and silent.
func (r *record) checkDue(now time.Time, silentPause time.Duration) bool {
	rested := now.Sub(r.lastChecked)
	switch {
	case r.check != nil:
		return false
	case r.isHeld():
		return rested >= pauseWhileEjected
	case r.isEjected():
		return rested >= silentPause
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

// acceptedProbe records that the endpoint completed a handshake with this node's probe.
func (r *record) acceptedProbe(now time.Time) {
	r.deniedAt = time.Time{}
	r.resetAt = time.Time{}
	r.alive(now, plan.AcceptsProbes)
}

// resetProbe records that a probe got a TCP reset. The reset counts as the endpoint's own answer until clients go
// unanswered again.
func (r *record) resetProbe(now time.Time) {
	r.resetAt = now
	r.resetIsNew = true
	r.alive(now, plan.ResetsProbes)
}

// answeredClient records that the endpoint answered a client while its probes got no answer. Either a policy denies the
// probes, or the endpoint has just recovered. One more check tells which, unless the probes already count as denied. During
// that recheck, answeredClient does nothing.
func (r *record) answeredClient(now time.Time) {
	if r.check != nil && r.check.isRecheck {
		return
	}
	r.recheck = !r.probesDenied(now)
	r.deniedAt = now
	if r.isEjected() {
		r.ejection.trialAt = now // readmit it when the hold ends, even if no further answer comes
	}
	r.alive(now, plan.AnswersClients)
}

// alive ends any check of an endpoint that has answered. An ejected endpoint is readmitted, unless its hold has not
// ended.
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
	r.stayedSilent(r.check.began, now)
	r.endCheck(now, why)
}

// stayedSilent records that nothing has answered the probes that began at probedAt.
func (r *record) stayedSilent(probedAt, now time.Time) {
	e := r.ejection
	if e != nil {
		e.answers = false
	}
	if e != nil && !e.Dead && probedAt.Sub(e.silentSince) >= deadAfter {
		// If the probes are or once were denied, their silence is no reason to reset connections. A silent node is.
		e.Dead = r.deniedAt.IsZero() && !e.probesDenied || e.Evidence == plan.NodeSilent
		r.service.changed = r.service.changed || e.Dead
	}
	r.silentAt = now
}

// ejectWithNode ejects the endpoint only because its node has been silent since the given time.
func (r *record) ejectWithNode(a assessment, since, now time.Time) {
	r.endCheck(now, 0)
	r.eject(a, now)
	r.ejection.silentSince = since
	r.ejection.onlyWithNode = true
}

// neighbourAnswered records that another endpoint on the same node has answered, so the node lives. If nothing but the
// node's silence has ejected this endpoint, it returns when its hold ends.
func (r *record) neighbourAnswered(now time.Time) {
	if r.ejection.onlyWithNode {
		r.ejection.trialAt = now
		r.alive(now, 0)
	}
}

func (r *record) eject(a assessment, now time.Time) {
	if now.Sub(r.returnedAt) > forgetAfter {
		r.flaps = 0
	} else if r.holdTime() < longestHold {
		r.flaps++
	}
	r.ejection = &ejection{
		Ejection: plan.Ejection{Evidence: a.evidence}, assessment: a, silentSince: r.suspicion.since,
		holdUntil: now.Add(r.holdTime()), trialAt: now.Add(a.trialAfter),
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

// reconsider readmits an ejected endpoint that has not answered, in two cases. The first is that it is not dead, and clients
// now also fail at the witness, the sibling whose answer justified the ejection. The fault is then probably the clients'.
// The second is that both trialAt and holdUntil have passed. For an endpoint that is not ejected, reconsider only clears
// notEjected after explainFor.
func (r *record) reconsider(now time.Time) {
	e := r.ejection
	if e == nil {
		if now.Sub(r.suspicion.seen) > explainFor {
			r.explain(0)
		}
		return
	}
	// Connections now go unanswered at the witness too, which is known to be alive. The kernel does not record whether the
	// client is the same.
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

// failsClientsOf reports whether this endpoint leaves connections unanswered in the same protocol as other. Except
// under TCP it takes more than one connection, because a single UDP query may only be slow.
func (r *record) failsClientsOf(other *record, now time.Time) bool {
	protocol := r.suspicion.port.Protocol
	return r.isSuspected(now) && protocol == other.suspicion.port.Protocol && (protocol == ipvs.TCP || r.suspicion.connections > 1)
}
