package outlier

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// A probe tests whether an address answers on a TCP port. It tries several connections, since the kernel repeats a lost SYN
// only after a second.
const (
	probeTries   = 4
	betweenTries = 100 * time.Millisecond
	probeTimeout = 4*pollPeriod - 50*time.Millisecond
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

type probe struct{ result atomic.Uint32 }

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

// prober runs probes in the background. Callers that ask for the same target between two calls of nextPoll share one probe.
type prober struct {
	run   func(netip.AddrPort, *probe)
	begun map[netip.AddrPort]*probe
	count int
}

func newProber(ctx context.Context, dial Dial, group *sync.WaitGroup) *prober {
	return &prober{begun: map[netip.AddrPort]*probe{}, run: func(target netip.AddrPort, p *probe) {
		group.Go(func() { p.result.Store(uint32(try(ctx, dial, target))) })
	}}
}

func (p *prober) nextPoll() { clear(p.begun) }

func (p *prober) takeCount() (count int) {
	count = p.count
	p.count = 0
	return count
}

// probe starts a probe of addr on each of the ports, skipping any port that is 0.
func (p *prober) probe(addr netip.Addr, ports ...uint16) (all probes) {
	for _, port := range ports {
		if port == 0 {
			continue
		}
		target := netip.AddrPortFrom(addr, port)
		if p.begun[target] == nil {
			p.begun[target] = &probe{}
			p.count++
			p.run(target, p.begun[target])
		}
		all = append(all, p.begun[target])
	}
	return all
}

// try runs one probe, and returns its outcome. It returns early only if the target accepts or resets a connection, or if ctx
// ends. Otherwise it waits for the whole probeTimeout, so that the target has that long to answer a client.
func try(ctx context.Context, dial Dial, target netip.AddrPort) outcome {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var tries sync.WaitGroup
	var outcomes [probeTries]outcome
	for i := range outcomes {
		if i > 0 && !wait.Sleep(ctx, betweenTries) {
			outcomes[i] = failed // either an earlier try was answered, or this process stalled past the timeout
			break
		}
		tries.Go(func() {
			outcomes[i] = outcomeOf(target.Addr(), dial(ctx, target))
			if outcomes[i] >= reset {
				cancel()
			}
		})
	}
	tries.Wait()
	<-ctx.Done()
	return slices.Max(outcomes[:])
}
