package outlier

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// A probe tests whether an address answers on a TCP port.
const (
	betweenTries = 100 * time.Millisecond
	probeTimeout = 4*pollPeriod - 50*time.Millisecond
	// probesKeptFor is how long an answered probe may stand in for a new one.
	probesKeptFor = time.Second
)

// tries is the number of connections that a probe may begin. Each sends one SYN, since the kernel repeats a lost SYN only after a second.
type tries int

const (
	// allTries is for a probe whose silence can eject an endpoint.
	allTries tries = 4
	// oneTry is for a probe that only looks for an answer, and will be repeated.
	oneTry tries = 1
)

// outcome is the result of a probe. A probe makes several tries, and the greatest of their outcomes counts.
type outcome uint32

const (
	pending outcome = iota
	silent          // no answer, or an ICMP error from another address
	failed          // this node could not try
	// rejected is an ICMP error from the target's own address. Only a firewall rejects a SYN in that way.
	rejected
	// reset is the answer of a closed port, or of a firewall that forges it.
	reset
	accepted
)

// hostIsUp reports whether an answer came from the target's address, sent by its kernel or by a firewall.
func (o outcome) hostIsUp() bool { return o >= rejected }

func outcomeOf(target netip.Addr, err error) outcome {
	icmp, isICMP := errors.AsType[icmpError](err)
	timeout, _ := errors.AsType[net.Error](err)
	switch {
	case err == nil, errors.Is(err, syscall.ECONNRESET): // ECONNRESET comes only after a completed handshake
		return accepted
	case isICMP && icmp.from == target:
		return rejected
	case errors.Is(err, syscall.ECONNREFUSED):
		return reset
	case isICMP, timeout != nil && timeout.Timeout(), errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH),
		errors.Is(err, syscall.EINVAL): // a blackhole route, as Calico has for a pod that is gone
		return silent
	default:
		return failed
	}
}

type probe struct {
	began  time.Time // the time of the poll
	tries  tries
	result atomic.Uint32
}

func (p *probe) outcome() outcome { return outcome(p.result.Load()) }

// probes are the probes of one host, one for each port. The outcome of an empty list is failed.
type probes []*probe

func (all probes) outcome() outcome {
	for _, o := range [...]outcome{accepted, reset, rejected, pending, failed, silent} {
		if slices.ContainsFunc(all, func(p *probe) bool { return p.outcome() == o }) {
			return o
		}
	}
	return failed
}

// prober runs probes in the background. Callers that ask for the same target in one poll share one probe.
type prober struct {
	run    func(netip.AddrPort, *probe)
	now    time.Time
	latest map[netip.AddrPort]*probe
	count  int
}

func newProber(ctx context.Context, dial Dial, group *sync.WaitGroup) *prober {
	return &prober{latest: map[netip.AddrPort]*probe{}, run: func(target netip.AddrPort, p *probe) {
		group.Go(func() { p.result.Store(uint32(try(ctx, dial, target, p.tries))) })
	}}
}

func (p *prober) nextPoll(now time.Time) {
	p.now = now
	maps.DeleteFunc(p.latest, func(_ netip.AddrPort, last *probe) bool { return now.Sub(last.began) > probesKeptFor })
}

func (p *prober) takeCount() (count int) {
	count = p.count
	p.count = 0
	return count
}

// probe starts a probe of addr on each of the ports, skipping any port that is 0.
func (p *prober) probe(tries tries, addr netip.Addr, ports ...uint16) (all probes) {
	for _, port := range ports {
		if port == 0 {
			continue
		}
		target := netip.AddrPortFrom(addr, port)
		if last := p.latest[target]; last == nil || last.began.Before(p.now) || last.tries < tries {
			p.latest[target] = &probe{began: p.now, tries: tries}
			p.count++
			p.run(target, p.latest[target])
		}
		all = append(all, p.latest[target])
	}
	return all
}

// probeUnlessAnswered is like probe, but it returns a recent probe instead if addr has answered one that began at since or later.
func (p *prober) probeUnlessAnswered(since time.Time, tries tries, addr netip.Addr, ports ...uint16) probes {
	for _, port := range ports {
		if last := p.latest[netip.AddrPortFrom(addr, port)]; last != nil && !last.began.Before(since) && last.outcome().hostIsUp() {
			return probes{last}
		}
	}
	return p.probe(tries, addr, ports...)
}

// try runs one probe, and returns its outcome. It returns early only if the target accepts or resets a connection, or if ctx
// ends. Otherwise it waits for the whole probeTimeout, so that the target has that long to answer a client.
func try(ctx context.Context, dial Dial, target netip.AddrPort, count tries) outcome {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var running sync.WaitGroup
	outcomes := make([]outcome, count)
	for i := range outcomes {
		if i > 0 && !wait.Sleep(ctx, betweenTries) {
			outcomes[i] = failed // either an earlier try was answered, or this process stalled past the timeout
			break
		}
		running.Go(func() {
			outcomes[i] = outcomeOf(target.Addr(), dial(ctx, target))
			if outcomes[i] >= reset {
				cancel()
			}
		})
	}
	running.Wait()
	<-ctx.Done()
	return slices.Max(outcomes)
}
