package proxier

import (
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/internal/plan"
)

// moveHealthCheck passes a Service's wish for a health-check port from its old plan to its new one.
func (p *Proxier) moveHealthCheck(r *round, old, next *service) {
	if port := old.plan.HealthCheckPort; port != 0 {
		p.checkPorts[port] = slices.DeleteFunc(p.checkPorts[port], func(s *service) bool { return s == old })
		r.checkPorts = append(r.checkPorts, port)
	}
	if port := next.plan.HealthCheckPort; port != 0 {
		p.checkPorts[port] = append(p.checkPorts[port], next)
		r.checkPorts = append(r.checkPorts, port)
	}
}

// publishHealthChecks tells load balancers what the kernel now does.
func (p *Proxier) publishHealthChecks(r *round) {
	for _, port := range r.checkPorts {
		if len(p.checkPorts[port]) == 0 {
			delete(p.checkPorts, port)
			p.checks.Remove(port)
			continue
		}
		owner := slices.MinFunc(p.checkPorts[port], func(a, b *service) int { return plan.CompareAge(a.object, b.object) })
		p.checks.Set(healthcheck.Check{
			Namespace:      owner.object.Name.Namespace,
			Name:           owner.object.Name.Name,
			Port:           port,
			LocalEndpoints: owner.plan.LocalEndpoints,
		})
	}
}

// healthCheckAddrs is where the health-check ports listen. Unless NodePorts are
// narrowed that is everywhere, since some load balancers probe their own address.
func (p *Proxier) healthCheckAddrs() []netip.Addr {
	if len(p.config.NodePortCIDRs) == 0 && !p.config.NodePortPrimary {
		return []netip.Addr{netip.IPv4Unspecified()}
	}
	return p.node.NodePortAddrs
}
