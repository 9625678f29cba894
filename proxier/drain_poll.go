package proxier

import (
	"context"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// IPVS does not say when a real server's last connection ends, so the proxier polls.
// It polls in every drainTick at first, and less often as a drain grows old. The pause grows to longestPollWait at most.
const (
	drainTick       = time.Second
	longestPollWait = 10 * time.Second
)

// pollRequests carries the loop's requests to the two workers that poll real servers.
type pollRequests struct {
	drains  chan []ipvs.Key
	warmUps wait.Signal
}

func newPollRequests() pollRequests {
	return pollRequests{drains: make(chan []ipvs.Key, 1), warmUps: wait.NewSignal()}
}

// needsPolls reports whether some real server drains or warms up. While none does, no timer runs for either.
func (t *serverTable) needsPolls() bool {
	return !t.queue.isEmpty(toPollDrain) || !t.queue.isEmpty(toPollWarmUp)
}

// pollRealServers runs in every drainTick while needsPolls is true.
func (p *Proxier) pollRealServers(polls pollRequests) {
	p.pollDrains(time.Now(), polls.drains)
	if !p.servers.queue.isEmpty(toPollWarmUp) {
		polls.warmUps.Raise()
	}
}

// queueDrainPoll queues a virtual server for the next time at which one of its drains may end, if there is such a time.
func (t *serverTable) queueDrainPoll(server *virtualServer, now time.Time) {
	var next time.Time
	for i := range server.reals {
		switch have := &server.reals[i]; {
		case have.phase != draining:
		case have.drain.over(have.idle, now):
			next = now
		case have.drain.waitsForIdle():
			next = earlier(next, earlier(server.pollAt, have.drain.deadline))
		default:
			next = earlier(next, have.drain.deadline)
		}
	}
	if next.IsZero() {
		t.queue.remove(server, toPollDrain)
	} else {
		t.queue.put(server, toPollDrain, t.queue.dueAt(next))
	}
}

// pollDrains queues a write of the virtual servers that have a drain that is over.
// It sends readDrains the virtual servers whose connections are due to be counted, unless an earlier list still waits in toRead.
func (p *Proxier) pollDrains(now time.Time, toRead chan<- []ipvs.Key) {
	var over, due []ipvs.Key
	workerIsFree := len(toRead) == 0
	for _, server := range p.servers.queue.takeAll(toPollDrain, p.servers.queue.dueAt(now)) {
		pause := longestPollWait
		waitsForIdle := false
		for _, have := range server.reals {
			switch {
			case have.phase != draining:
			case have.drain.over(have.idle, now):
				// A real server whose deletion has failed is left to the retries, which back off.
				if !server.state.retrying {
					over = append(over, server.key)
				}
			case have.drain.waitsForIdle():
				pause = min(pause, now.Sub(have.drain.since)/8)
				waitsForIdle = true
			}
		}
		if waitsForIdle && workerIsFree && !now.Before(server.pollAt) {
			server.pollAt = now.Add(pause)
			due = append(due, server.key)
		}
		p.servers.queueDrainPoll(server, now)
	}
	p.recheck(over)
	if len(due) > 0 {
		toRead <- due
	}
}

// readDrains reads the connection counts that pollDrains asks for, until ctx ends.
func (w worker) readDrains(ctx context.Context, toRead <-chan []ipvs.Key) {
	for {
		select {
		case <-ctx.Done():
			return
		case keys := <-toRead:
			w.report.Failed(metrics.IPVS, w.readRealServers(ctx, keys, drainRest))
		}
	}
}

// drainEnded reports whether the kernel's list shows that a draining real server has just lost its last connection.
func (s *virtualServer) drainEnded(found []ipvs.RealServer) bool {
	return slices.ContainsFunc(found, func(f ipvs.RealServer) bool {
		have := s.real(f.Addr)
		return have != nil && have.phase == draining && have.drain.waitsForIdle() && !have.idle && observed(f).idle
	})
}
