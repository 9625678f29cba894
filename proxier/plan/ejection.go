package plan

import (
	"net/netip"
	"slices"
)

// Ejections holds, by address, the endpoints of one Service that outlier detection has ejected because they do not answer.
// An ejected endpoint gets no new connections.
type Ejections map[netip.Addr]Ejection

// Ejection describes why an endpoint is ejected. The zero value means that the endpoint is not ejected.
type Ejection struct {
	Evidence Evidence
	// Dead is set once the endpoint has been silent for so long that its connections must be reset.
	Dead bool
}

// Evidence is what confirmed that an endpoint does not answer.
type Evidence uint8

// The kinds of evidence.
const (
	EndpointSilent Evidence = iota + 1
	NodeSilent
)

// String describes the ejection. The text lacks its subject, and starts with "is ejected".
func (e Ejection) String() string {
	text := "is ejected: it left connections unanswered, and then did not answer this node's probes"
	if e.Evidence == NodeSilent {
		text = "is ejected: its node did not answer this node's probes"
	}
	if e.Dead {
		text += "; it still did not answer later, so its connections were reset"
	}
	return text
}

// Ejected reports whether the endpoint gets no new connections because it does not answer.
func (e *Endpoint) Ejected() bool { return e.Ejection != Ejection{} }

// ready reports whether the endpoint's slice calls it ready and this node has not ejected it.
func (e *Endpoint) ready() bool { return e.Origin.Ready && !e.Ejected() }

// MostEjected returns how many endpoints may be ejected, given the number of ready endpoints: a third, but at least one. The
// outlier detector does not count the endpoints on a dead node. The limit exists because an overloaded endpoint looks dead,
// and each ejection adds to the load of the rest.
func MostEjected(ready int) int { return max(1, ready/3) }

// eject calls judge to choose among the endpoints, with the ejected endpoints counted as not ready. The ejections are
// ignored if they would leave no endpoint, or too few under a Local policy: an endpoint that seems dead is still better
// than none.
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

// ejectsTooManyLocal reports whether a Local policy excludes some endpoint on another node, and more of this node's ready
// endpoints are ejected than MostEjected allows. The outlier detector applies that limit only to the Service as a whole.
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

// noteEjected adds a frontend's ejected endpoints to Plan.Ejected.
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
