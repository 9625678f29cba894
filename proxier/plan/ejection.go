package plan

import (
	"net/netip"
	"slices"
)

// Ejections holds those of a Service's endpoints that outlier detection has found not to answer.
type Ejections map[netip.Addr]Ejection

// Ejection is what is known of one such endpoint. The zero value is none.
type Ejection struct {
	Evidence Evidence
	// Dead is set once it has been silent for so long that its connections are to be reset.
	Dead bool
}

// Evidence is what confirmed that an endpoint does not answer.
type Evidence uint8

// The kinds of evidence.
const (
	EndpointSilent Evidence = iota + 1
	NodeSilent
)

// String ends a sentence that starts with the endpoint.
func (e Ejection) String() string {
	text := "is ejected: it left connections unanswered, and then this node's probes"
	if e.Evidence == NodeSilent {
		text = "is ejected: it left connections unanswered, and its node did not answer this node's probes"
	}
	if e.Dead {
		text += "; it stayed silent, so its connections were reset"
	}
	return text
}

// Ejected reports whether the endpoint is passed over for not answering.
func (e *Endpoint) Ejected() bool { return e.Ejection != Ejection{} }

// ready reports whether the endpoint is ready, by its slice and for all that this node knows.
func (e *Endpoint) ready() bool { return e.Origin.Ready && !e.Ejected() }

// MostEjected is how many of so many ready endpoints may be ejected while their nodes may be alive.
// An overloaded endpoint looks dead, and each ejection adds to the load of the rest.
func MostEjected(ready int) int { return max(1, ready/3) }

// eject has judge choose among the endpoints as if the ejected ones were not ready. If that leaves none, or
// too few of those that a Local policy allows, it chooses among all: they may still be better than none.
func (p *planner) eject(endpoints Endpoints, judge func(Endpoints)) {
	if len(p.ejections) > 0 {
		trial := slices.Clone(endpoints)
		for i := range trial {
			trial[i].Ejection = p.ejections[trial[i].Addr.Addr()]
		}
		judge(trial)
		if trial.AnyChosen() && !ejectsTooManyLocal(trial) {
			copy(endpoints, trial)
			return
		}
	}
	judge(endpoints)
}

// ejectsTooManyLocal applies MostEjected to endpoints that were judged under a Local policy.
// The detector applies it only to the whole Service.
func ejectsTooManyLocal(endpoints Endpoints) bool {
	var remote, ready, ejected int
	for _, e := range endpoints {
		switch {
		case e.Reason == NotLocal:
			remote++
		case e.Origin.Ready && e.Ejected():
			ready++
			ejected++
		case e.Origin.Ready:
			ready++
		}
	}
	return remote > 0 && ejected > MostEjected(ready)
}

// noteEjected takes the endpoints that a frontend uses.
func (p *planner) noteEjected(endpoints Endpoints) {
	if len(p.ejections) == 0 {
		return
	}
	for i := range endpoints {
		if e := &endpoints[i]; e.Reason == Ejected {
			if p.plan.Ejected == nil {
				p.plan.Ejected = map[netip.Addr]*Endpoint{}
			}
			p.plan.Ejected[e.Addr.Addr()] = e
		}
	}
}
