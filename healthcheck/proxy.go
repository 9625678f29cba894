// Package healthcheck answers two kinds of health check, both as kube-proxy does. The first kind asks about
// the proxy itself. A load balancer sends the second kind to a Service's healthCheckNodePort.
package healthcheck

import (
	"encoding/json"
	"net/http"
	"time"
)

// Status is the proxy's health at one moment.
type Status struct {
	// LastUpdated is when the proxy last finished a sync.
	LastUpdated time.Time
	// Healthy is false while a change has waited two sync periods or longer for a sync.
	Healthy bool
	// NodeEligible is false while load balancers should avoid the node, as
	// when it is about to be deleted.
	NodeEligible bool
	// Ready is set once the first sync is in the kernel.
	Ready bool
	// NoServices is set while the proxy is not ready and the kernel holds no Service at all.
	NoServices bool
}

type proxyBody struct {
	LastUpdated  time.Time `json:"lastUpdated"`
	CurrentTime  time.Time `json:"currentTime"`
	NodeEligible *bool     `json:"nodeEligible,omitempty"`
	Healthy      bool      `json:"healthy"`
}

// Handler serves the proxy's own health checks, each with 200 or 503. /livez is 200 while the proxy is
// healthy. /healthz also needs an eligible node, and fails while Status.NoServices is set. /readyz needs a
// healthy proxy that has finished its first sync.
//
// Handler calls status once for each request, from that request's goroutine.
func Handler(status func() Status) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/livez", func(w http.ResponseWriter, _ *http.Request) {
		s := status()
		respond(w, s.Healthy, s.body(s.Healthy, nil))
	})
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) {
		s := status()
		healthy := s.Healthy && !s.NoServices
		respond(w, healthy && s.NodeEligible, s.body(healthy, &s.NodeEligible))
	})
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		s := status()
		ready := s.Healthy && s.Ready
		respond(w, ready, s.body(ready, nil))
	})
	return mux
}

func (s Status) body(healthy bool, nodeEligible *bool) proxyBody {
	return proxyBody{LastUpdated: s.LastUpdated, CurrentTime: time.Now(), Healthy: healthy, NodeEligible: nodeEligible}
}

func respond[Body proxyBody | serviceBody](w http.ResponseWriter, ok bool, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !ok {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(body) // fails only when the client has gone
}
