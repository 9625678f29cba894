package app

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/internal/httpserver"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// listenRetry is the pause before serve tries again, after a failure to listen or to serve.
const listenRetry = 2 * time.Second

// servers runs the HTTP servers, and knows where they listen.
type servers struct {
	mu        sync.Mutex
	listening []netip.AddrPort
}

// serve answers HTTP requests on an address until ctx ends. The zero address means that the server is turned off.
// After a failure serve tries again, unless bindAddressHardFail is set.
func (s *servers) serve(ctx context.Context, cfg *config.Config, address netip.AddrPort, handler http.Handler, log *zap.Logger) error {
	for told := false; address.IsValid() && ctx.Err() == nil; told = true {
		listener, err := httpserver.Listen(address)
		if err == nil {
			s.mu.Lock()
			if !slices.Contains(s.listening, address) {
				s.listening = append(s.listening, address)
			}
			s.mu.Unlock()
			err = httpserver.Serve(ctx, listener, handler)
		}
		switch {
		case err != nil && cfg.BindHardFail:
			return fmt.Errorf("%w; free the address or configure another", err)
		case err != nil && !told:
			log.Error("Cannot serve HTTP; will retry", zap.Stringer("address", address), zap.Error(err))
		}
		wait.Sleep(ctx, listenRetry)
	}
	return nil
}

// try returns an error if a proxy restarted with cfg would exit because it cannot listen on one of its addresses.
func (s *servers) try(cfg *config.Config) error {
	if !cfg.BindHardFail {
		return nil
	}
	health := cfg.HealthzAddress
	metrics := cfg.MetricsAddress
	if health.IsValid() && health.Port() == metrics.Port() &&
		(health == metrics || health.Addr().IsUnspecified() || metrics.Addr().IsUnspecified()) {
		return fmt.Errorf("healthzBindAddress and metricsBindAddress both need port %d, and bindAddressHardFail is set", health.Port())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, address := range []netip.AddrPort{health, metrics, cfg.ScrapeAddress} {
		if !address.IsValid() {
			continue
		}
		// A port that we listen on now will be free after the restart. So only test, with any free port, that the node has
		// the address.
		if slices.ContainsFunc(s.listening, func(ours netip.AddrPort) bool { return ours.Port() == address.Port() }) {
			address = netip.AddrPortFrom(address.Addr(), 0)
		}
		listener, err := httpserver.Listen(address)
		if err != nil {
			return fmt.Errorf("%w, and bindAddressHardFail is set", err)
		}
		_ = listener.Close() // it has accepted nothing
	}
	return nil
}
