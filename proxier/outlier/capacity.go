package outlier

import (
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file keeps ejections from leaving a Service worse off than it would be without them.
// It counts the ready endpoints of each IP family apart.

// failingAfter is how long an endpoint must leave connections unanswered to end another's hold.
const failingAfter = time.Second

// familyIndex is 0 for IPv4 and 1 for IPv6.
func familyIndex(addr netip.Addr) int { return addr.BitLen() / 128 }

// census sorts the ready endpoints of one family that have a record.
type census struct {
	ready int // with or without a record

	held         []*record // ejected, although they answer again
	weak         []*record // ejected and silent, on a node that may be alive
	withDeadNode int       // ejected, because their node is silent
	// failing counts those in use that leave connections unanswered, and silent those of them that a check found silent.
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

// hasRoomToEject reports whether one more endpoint may be ejected although its node may be alive. Overload looks
// like death, and each ejection adds to the load of the rest. Held endpoints do not count: an ejection ends their holds.
func (r *record) hasRoomToEject(now time.Time) bool {
	c := r.service.census(familyIndex(r.endpoint.Addr), now)
	return !r.endpoint.Ready || len(c.weak) < c.mostWeak()
}

// keepCapacity takes back the ejections that the Service can no longer afford.
func (s *service) keepCapacity(now time.Time) {
	for family := range s.ready {
		c := s.census(family, now)
		// A hold only keeps a flapping endpoint from clients that have a better one.
		if c.failing+len(c.weak)+c.withDeadNode > 0 {
			for _, r := range c.held {
				r.returnAfterAnswer(now)
			}
		}
		// With no other endpoint left, one whose probes are only denied is the clients' best chance.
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
