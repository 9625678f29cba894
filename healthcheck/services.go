package healthcheck

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// Check is what one Service's healthCheckNodePort reports.
type Check struct {
	Namespace, Name string
	Port            uint16
	// LocalEndpoints counts the distinct ready endpoint addresses on this node.
	LocalEndpoints int
}

// ServicesConfig connects [Services] to the rest of the proxy.
type ServicesConfig struct {
	// Healthy reports whether the proxy is healthy. It is called for each request, from that request's
	// goroutine. If Healthy is nil, the proxy counts as healthy.
	Healthy func() bool
	// Report is called when a check's port cannot be served. It is not called again for the same Service and
	// address until the port has worked. Report runs on a background goroutine and must not call
	// [Services.Close]. It may be nil.
	Report func(Check, error)
}

// Services runs an HTTP server for each [Check]. Set, Remove and SetAddresses only record the wanted state. All
// methods are safe for concurrent use. A background goroutine opens and closes the ports, and retries a port that it
// cannot open.
type Services struct {
	config ServicesConfig
	wake   wait.Signal
	stop   context.CancelFunc
	done   chan struct{}

	mu        sync.RWMutex // protects the fields below; never held across I/O or a callback
	checks    map[uint16]Check
	addresses []netip.Addr    // sorted; replaced, never modified
	dirty     map[uint16]bool // ports whose listeners may have to change
}

// NewServices returns Services that listen nowhere until [Services.SetAddresses]
// is called. The caller must call [Services.Close].
func NewServices(config ServicesConfig) *Services {
	ctx, stop := context.WithCancel(context.Background())
	s := &Services{
		config: config,
		wake:   wait.NewSignal(),
		stop:   stop,
		done:   make(chan struct{}),
		checks: map[uint16]Check{},
		dirty:  map[uint16]bool{},
	}
	go s.run(ctx)
	return s
}

// Set adds a check, or replaces the check on the same port. A port that is already open stays open, and its
// next answer reflects the new check. Set ignores port 0, which means that the Service has no health check.
func (s *Services) Set(check Check) {
	if check.Port == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if old, ok := s.checks[check.Port]; !ok || !sameService(old, check) {
		s.markDirty(check.Port)
	}
	s.checks[check.Port] = check
}

// Remove stops serving the check on port. It does nothing if port has no check.
func (s *Services) Remove(port uint16) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.checks[port]; ok {
		delete(s.checks, port)
		s.markDirty(port)
	}
}

// SetAddresses moves every check to the given local addresses. An unspecified
// address stands for all addresses of both families.
func (s *Services) SetAddresses(addresses []netip.Addr) {
	addresses = normalize(addresses)
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Equal(addresses, s.addresses) {
		return
	}
	s.addresses = addresses
	for port := range s.checks {
		s.markDirty(port)
	}
}

// Close closes every port and connection, and returns when that is done.
func (s *Services) Close() {
	s.stop()
	<-s.done
}

// markDirty asks the background goroutine to update the listeners of port. The caller must hold s.mu.
func (s *Services) markDirty(port uint16) {
	s.dirty[port] = true
	s.wake.Raise()
}

func (s *Services) lookup(port uint16) (check Check, addresses []netip.Addr) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if check, ok := s.checks[port]; ok {
		return check, s.addresses
	}
	return Check{}, nil
}

type serviceBody struct {
	Service struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
	} `json:"service"`
	LocalEndpoints int  `json:"localEndpoints"`
	ProxyHealthy   bool `json:"serviceProxyHealthy"`
}

// handler answers the health check of port, on any URL path. After the check is removed, the handler answers
// 503 until the port is closed.
func (s *Services) handler(port uint16) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		check, _ := s.lookup(port)
		body := serviceBody{
			LocalEndpoints: check.LocalEndpoints,
			ProxyHealthy:   s.config.Healthy == nil || s.config.Healthy(),
		}
		body.Service.Namespace = check.Namespace
		body.Service.Name = check.Name
		w.Header().Set("X-Load-Balancing-Endpoint-Weight", strconv.Itoa(check.LocalEndpoints))
		respond(w, body.LocalEndpoints > 0 && body.ProxyHealthy, body)
	})
}

func sameService(a, b Check) bool {
	return a.Namespace == b.Namespace && a.Name == b.Name
}

// normalize returns a sorted copy of addresses without duplicates. If any address is the wildcard, the result
// holds only the wildcard, because its listener would collide with every other listener on the port.
func normalize(addresses []netip.Addr) []netip.Addr {
	var kept []netip.Addr
	for _, addr := range addresses {
		addr = addr.Unmap()
		if addr.IsUnspecified() {
			return []netip.Addr{netip.IPv4Unspecified()}
		}
		kept = append(kept, addr)
	}
	slices.SortFunc(kept, netip.Addr.Compare)
	return slices.Compact(kept)
}
