package proxier

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/internal/observe"
	"github.com/ipvs-proxy/ipvs-proxy/internal/plan"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// sweepFlows asks for a virtual server's stale flows to be removed, if it has
// any and the kernel now forwards correctly. Any sooner, they would come back.
func (p *Proxier) sweepFlows(server *virtualServer) {
	if !server.flowsStale || server.key.Protocol != ipvs.UDP {
		return
	}
	bound := p.addresses.state(server.key.Addr.Addr()) == present
	if want := server.want; server.unsure || want != nil && (!server.exists || want.Placement == plan.Bound && !bound) {
		p.retry.add(server)
		return
	}
	server.flowsStale = false
	p.flows.request(server.key.Addr, server.reachable())
}

// reachable returns the wanted frontend, less the endpoints whose drain the
// Service's own deadline has cut short: their flows must move although they serve.
func (s *virtualServer) reachable() *plan.Frontend {
	if s.want == nil || s.owner.Balancing.DrainTimeout == nil {
		return s.want
	}
	frontend := *s.want
	frontend.Endpoints = slices.DeleteFunc(slices.Clone(frontend.Endpoints), func(e plan.Endpoint) bool { return e.Weight == 0 && s.real(e.Addr) == nil })
	return &frontend
}

// serves reports whether a frontend, which may be nil, has a serving endpoint at addr.
func serves(frontend *plan.Frontend, addr netip.AddrPort) bool {
	if frontend == nil {
		return false
	}
	endpoint := frontend.Endpoints.Find(addr)
	return endpoint != nil && endpoint.Serving()
}

// sweeper removes stale UDP flows. That takes a scan of the whole conntrack
// table, so it runs beside the loop, and one scan serves all waiting requests.
type sweeper struct {
	deleteUDP func(context.Context, func(conntrack.Flow) bool) (int, error)
	observer  observe.Observer
	log       *zap.Logger
	wake      wait.Signal

	mu sync.Mutex
	// Each destination has its newest frontend, or nil if its Service is gone.
	waiting, scanning map[netip.AddrPort]*plan.Frontend
}

func newSweeper(deleteUDP func(context.Context, func(conntrack.Flow) bool) (int, error), observer observe.Observer, log *zap.Logger) *sweeper {
	return &sweeper{deleteUDP: deleteUDP, observer: observer, log: log, wake: wait.NewSignal(), waiting: map[netip.AddrPort]*plan.Frontend{}}
}

// request asks for the flows to destination to be checked against frontend.
func (s *sweeper) request(destination netip.AddrPort, frontend *plan.Frontend) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting[destination] = frontend
	s.wake.Raise()
}

// update keeps a request current, so that its scan spares the flows to a new endpoint.
func (s *sweeper) update(destination netip.AddrPort, frontend *plan.Frontend) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, requests := range [...]map[netip.AddrPort]*plan.Frontend{s.waiting, s.scanning} {
		if _, requested := requests[destination]; requested {
			requests[destination] = frontend
		}
	}
}

func (s *sweeper) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		}
		start := time.Now()
		err := s.sweep(ctx)
		// Resting as long as the scan took keeps it to half a CPU at most.
		rest := time.Since(start)
		if err != nil && ctx.Err() == nil {
			s.log.Error("Cannot remove stale UDP flows; will retry", zap.Error(err))
			rest += longestRetryWait
		}
		wait.Sleep(ctx, rest)
	}
}

// sweep serves the waiting requests with one scan. If it fails they wait again.
func (s *sweeper) sweep(ctx context.Context) error {
	s.mu.Lock()
	s.scanning, s.waiting = s.waiting, map[netip.AddrPort]*plan.Frontend{}
	destinations := len(s.scanning)
	s.mu.Unlock()
	if destinations == 0 {
		return nil
	}

	start, staleIPv6 := time.Now(), 0
	deleted, err := s.deleteUDP(ctx, func(flow conntrack.Flow) bool {
		stale := s.stale(flow)
		if stale && flow.Destination.Addr().Is6() {
			staleIPv6++
		}
		return stale
	})
	staleIPv6 = min(staleIPv6, deleted) // some may have expired by themselves
	s.observer.Swept(time.Since(start), deleted-staleIPv6, staleIPv6)
	s.log.Debug("Swept UDP flows", zap.Int("destinations", destinations), zap.Int("deleted", deleted))

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		maps.Copy(s.waiting, s.scanning)
		s.wake.Raise()
	}
	s.scanning = nil
	return err
}

func (s *sweeper) stale(flow conntrack.Flow) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	frontend, requested := s.scanning[flow.Destination]
	return requested && !serves(frontend, flow.Backend)
}
