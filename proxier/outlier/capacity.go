package outlier

import (
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file limits ejections, so that a Service keeps enough endpoints. An ejected endpoint gets no new connections. The
// limits apply to each IP family separately.

// failingAfter is how long an endpoint must leave connections unanswered before it counts as failing, unless it has also
// missed its probes. A failing endpoint lets the Service's held endpoints return early. A held endpoint answers again, but
// stays ejected until its hold, a minimum time, has passed.
const failingAfter = time.Second

// familyIndex is 0 for IPv4 and 1 for IPv6.
func familyIndex(addr netip.Addr) int { return addr.BitLen() / 128 }

// census groups a Service's ready endpoints of one IP family by their state. Except for ready, it covers only endpoints that
// have a record, which are those that have lately left connections unanswered.
type census struct {
	ready int // with or without a record

	held         []*record // answering again, but ejected until their hold ends
	weak         []*record // ejected and silent, on a node that may be alive
	withDeadNode int       // ejected, because their node is silent
	// failing counts the endpoints that are not ejected and leave connections unanswered, once that has lasted for
	// failingAfter or they have also missed their probes. silent counts those that have missed their probes.
	failing, silent int
}

func (s *service) census(family int, now time.Time) census {
	c := census{ready: s.ready[family]}
	for addr, r := range s.records {
		switch {
		case familyIndex(addr) != family || !r.endpoint.Ready:
		case r.isHeld():
			c.held = append(c.held, r)
		case r.isEjected() && r.ejection.nodeIsDead:
			c.withDeadNode++
		case r.isEjected():
			c.weak = append(c.weak, r)
		case r.isSuspected(now) && r.wasFoundSilent(now):
			c.failing++
			c.silent++
		case r.isSuspected(now) && now.Sub(r.suspicion.since) >= failingAfter:
			c.failing++
		}
	}
	return c
}

func (c census) mostWeak() int { return plan.MostEjected(c.ready - c.withDeadNode) }

// hasRoomToEject reports whether the Service's limit allows ejecting this endpoint, whose node may be alive. The limit
// exists because an overloaded endpoint looks dead, and each ejection adds to the load of the rest. Held endpoints do not
// count towards the limit, because a new ejection lets them return. An endpoint that is not ready may always be ejected.
func (r *record) hasRoomToEject(now time.Time) bool {
	c := r.service.census(familyIndex(r.endpoint.Addr), now)
	return !r.endpoint.Ready || len(c.weak) < c.mostWeak()
}

// keepCapacity readmits ejected endpoints when the Service has too few others left.
func (s *service) keepCapacity(now time.Time) {
	for family := range s.ready {
		c := s.census(family, now)
		// A held endpoint stays ejected only while no other endpoint is failing, or ejected and silent.
		if c.failing+len(c.weak)+c.withDeadNode > 0 {
			for _, r := range c.held {
				r.returnAfterAnswer(now)
			}
		}
		// If every remaining endpoint is silent too, readmit the ejected endpoints on live nodes. They may be working,
		// with only their probes denied.
		if c.silent > 0 && c.silent+len(c.weak)+c.withDeadNode == c.ready {
			readmitAll(c.weak, plan.OthersFailToo)
		} else if len(c.weak) > c.mostWeak() { // the Service has shrunk
			slices.SortFunc(c.weak, func(a, b *record) int { return a.ejection.silentSince.Compare(b.ejection.silentSince) })
			readmitAll(c.weak[c.mostWeak():], plan.EjectionLimit)
		}
	}
}

func readmitAll(records []*record, because plan.NotEjected) {
	for _, r := range records {
		r.readmit(because)
	}
}
