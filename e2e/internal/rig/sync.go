package rig

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// Sync waits until the running proxies have applied every change made so far,
// so that a scenario can also assert what did not happen. It works for any proxy.
//
// Sync moves a canary Service to a new port, in both the Service and its slice, and waits
// for an answer on that port. The answer may come in the middle of a proxy's sync.
// Sync therefore moves the canary a second time, and waits until the first port is gone from IPVS.
func (s *Scenario) Sync() {
	s.t.Helper()
	var targets []Target
	for range 2 {
		canary := s.nextCanary()
		s.publish(canary)
		target := canary.ClusterIP().At(uint16(canary.ports[0].number))
		targets = append(targets, target)
		for _, p := range s.readyProxies() {
			s.EventuallyAfter(p.slowness(), func() error {
				p.mustBeRunning(s)
				if _, err := p.node.ask(target, silence); err != nil {
					return fmt.Errorf("the proxy on %s has not caught up with the canary Service: %w", p.node, err)
				}
				return nil
			})
		}
	}
	for _, p := range s.readyProxies() {
		s.Eventually(func() error {
			if p.node.hasVirtualServer(targets[0]) {
				return fmt.Errorf("the proxy on %s has not removed the canary's former port", p.node)
			}
			return nil
		})
	}
}

func (w *World) nextCanary() *Service {
	w.canaries++
	number := int32(1024 + w.canaries%8000)
	canary := &Service{
		name:      "canary",
		clusterIP: parseAddrs("10.96.0.2", "fd00:96::2"),
		families:  []corev1.IPFamily{corev1.IPv4Protocol},
		kind:      corev1.ServiceTypeClusterIP,
	}
	return canary.WithPort(fmt.Sprint("p", number), corev1.ProtocolTCP, number, BackendPort).WithEndpoints(Ready(w.Outside))
}

// publish writes the canary to wherever the proxies read their Services.
func (s *Scenario) publish(canary *Service) {
	s.t.Helper()
	useAPI := false
	for _, p := range s.readyProxies() {
		if p.spec.manifests == "" {
			useAPI = true
		} else {
			s.WriteFile(p.spec.manifests, "canary.yaml", s.YAML(canary.Objects()...))
		}
	}
	if useAPI {
		for _, object := range canary.Objects() {
			s.check(s.api.apply(s.t.Context(), object))
		}
	}
}

func (w *World) readyProxies() []*Proxy {
	var proxies []*Proxy
	for _, node := range w.nodes() {
		if node.proxy != nil && node.proxy.ready {
			proxies = append(proxies, node.proxy)
		}
	}
	return proxies
}
