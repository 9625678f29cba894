package proxier

import (
	"context"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/observe"
	"github.com/ipvs-proxy/ipvs-proxy/internal/plan"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// drain is the state of a real server whose endpoint is not chosen. It stays
// at weight 0, where it keeps its connections and gets no new ones.
type drain struct {
	began   time.Time
	end     drainEnd
	podGone bool
	since   time.Time // when either of the two last changed
	// deadline, unless zero, ends the drain whatever connections remain.
	deadline time.Time
}

// drainEnd is what a drain waits for.
type drainEnd uint8

const (
	whenIdle     drainEnd = iota // its connections have ended
	whenItLeaves                 // its endpoint has left the slice or stopped serving
	atOnce
)

// endOfDrain is the table under "Draining" in docs/services.md. The endpoint is nil if it is in no slice.
func endOfDrain(protocol ipvs.Protocol, endpoint *plan.Endpoint, evicted bool) drainEnd {
	serving := endpoint != nil && endpoint.Serving()
	switch {
	case evicted:
		return atOnce
	case serving && endpoint.Origin.Terminating:
		return whenItLeaves
	case !serving && protocol == ipvs.UDP:
		// UDP has no end to wait for: a flow would stay on the dead endpoint as long as it sends.
		return atOnce
	default:
		return whenIdle
	}
}

func (d *drain) over(idle bool, now time.Time) bool {
	return d.end == atOnce || d.end == whenIdle && idle || !d.deadline.IsZero() && !now.Before(d.deadline)
}

// updateDrains starts, changes and calls off drains to match the wanted endpoints.
func (s *virtualServer) updateDrains(now time.Time, timeout time.Duration) {
	for i := range s.reals {
		have := &s.reals[i]
		endpoint := s.want.Endpoints.Find(have.addr)
		if endpoint != nil {
			have.terminating, have.evicted = endpoint.Origin.Terminating, false
			if endpoint.Weight > 0 {
				have.drain = nil
				continue
			}
		}

		end, podGone := endOfDrain(s.key.Protocol, endpoint, have.evicted), endpoint == nil && have.terminating
		if have.drain == nil {
			have.drain, s.pollAt = &drain{began: now, end: end, podGone: podGone, since: now}, now
		} else if have.drain.end != end || have.drain.podGone != podGone {
			have.drain.end, have.drain.podGone, have.drain.since, s.pollAt = end, podGone, now, now
		}
		switch own := s.owner.Balancing.DrainTimeout; {
		case own != nil:
			have.drain.deadline = have.drain.began.Add(*own)
		case podGone:
			have.drain.deadline = have.drain.since.Add(timeout)
		default:
			have.drain.deadline = time.Time{}
		}
	}
}

// trackDrains keeps the virtual server among those that pollDrains looks at while it has any.
func (p *Proxier) trackDrains(server *virtualServer) {
	count := 0
	for i := range server.reals {
		if server.reals[i].drain != nil {
			count++
		}
	}
	p.tally.draining += count - p.draining[server]
	if count > 0 {
		p.draining[server] = count
	} else {
		delete(p.draining, server)
	}
}

// IPVS does not say when a real server's last connection ends, so we look:
// every drainTick at first, and less often as a drain grows old.
const (
	drainTick       = time.Second
	longestPollWait = 10 * time.Second
)

// pollDrains queues the virtual servers that have a drain to end.
func (p *Proxier) pollDrains(ctx context.Context) {
	var due []ipvs.Key
	p.locked(func() {
		now := time.Now()
		for server := range p.draining {
			pause, waitsForIdle := longestPollWait, false
			for _, have := range server.reals {
				switch {
				case have.drain == nil:
				case have.drain.over(have.idle, now):
					// One that could not be removed is left to the retries, which back off.
					if _, waiting := p.retry.servers[server]; !waiting {
						p.suspect(server)
					}
				case have.drain.end == whenIdle:
					pause, waitsForIdle = min(pause, now.Sub(have.drain.since)/8), true
				}
			}
			if waitsForIdle && !now.Before(server.pollAt) {
				server.pollAt = now.Add(pause)
				due = append(due, server.key)
			}
		}
	})
	p.checkFailed(observe.IPVS, p.auditRealServers(ctx, due))
}

// drainEnded reports whether a real server that waits for its connections to end has lost its last.
func (s *virtualServer) drainEnded(found []ipvs.RealServer) bool {
	return slices.ContainsFunc(found, func(f ipvs.RealServer) bool {
		have := s.real(f.Addr)
		return have != nil && have.drain != nil && have.drain.end == whenIdle && !have.idle && observed(f).idle
	})
}
