package dump

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// past tells why a real server warms up, drains or is ejected, and since when. The times are known only if the running proxy
// supplied the view.
type past struct {
	state        state
	reason       string // a clause such as "it is terminating"
	since, until time.Time
}

// pastOf returns the past of one of a frontend's endpoints. It returns the zero value unless the view shows that
// the endpoint warms up, drains or is ejected.
func (s *service) pastOf(f *plan.Frontend, addr netip.AddrPort) past {
	endpoint := cmp.Or(f.Endpoints.Find(addr), f.EndpointOf(addr))
	view := s.reals[realKey{f.Key, addr}]
	switch {
	case endpoint != nil && endpoint.Reason == plan.Ejected:
		return past{state: stateEjected, reason: "it " + endpoint.Why(), since: s.view.EjectedAt[addr.Addr()]}
	case view == nil:
		return past{}
	case view.Warming:
		return past{stateWarming, "it is new or ready again, and the Service has slow start", view.Since, view.Until}
	case endpoint == nil:
		return past{stateDraining, "it is no longer in the Service's EndpointSlices", view.Since, view.Until}
	default:
		return past{stateDraining, "it " + endpoint.Why(), view.Since, view.Until}
	}
}

// period returns the end of a sentence whose subject is the endpoint, such as "has been draining since ...".
func (p past) period() string {
	switch {
	case p.state == stateEjected:
		return "was ejected at " + explain.Moment(p.since)
	case p.state == stateWarming:
		return fmt.Sprintf("has been warming up since %s, and reaches its full weight at %s", explain.Moment(p.since), explain.Clock(p.until))
	case p.until.IsZero():
		return "has been draining since " + explain.Moment(p.since)
	default:
		return fmt.Sprintf("has been draining since %s, and its drain timeout ends at %s", explain.Moment(p.since), explain.Clock(p.until))
	}
}
