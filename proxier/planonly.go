package proxier

import (
	"net/netip"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// PlanOnly plans every Service in options.Store as a proxy that starts would. It returns this node as the plans
// see it, and a view of each Service. It ignores options.Checks and options.Log.
//
// PlanOnly writes nothing, and leaves the store's list of changes alone. It reads no virtual or real server,
// so a Service that is too large gets no frontends. Its probes can make the kernel load a module.
func PlanOnly(options Options) (plan.Node, []ServiceView, error) {
	options.Checks = noHealthChecks{}
	options.Log = zap.NewNop()
	p := New(options)
	// A plan depends on the bound addresses only while the other nodes' addresses are unknown.
	if !p.store.Peers().Known && p.store.HasExternalAddr() {
		if _, err := p.shared.addresses.adopt(); err != nil {
			return plan.Node{}, nil, err
		}
	}
	r := &round{} // with the zero time, so that no view claims to know when an endpoint was ejected
	p.services.refreshNode(r)
	p.services.readDaemons()
	for _, object := range p.store.Services() {
		p.services.replan(r, object.Name, cluster.Change{})
	}
	views := make([]ServiceView, 0, len(p.services.byName))
	for _, s := range p.services.byName {
		views = append(views, p.services.view(s))
	}
	return *p.services.node, views, nil
}

// noHealthChecks opens no health-check port.
type noHealthChecks struct{}

func (noHealthChecks) Set(healthcheck.Check)     {}
func (noHealthChecks) Remove(uint16)             {}
func (noHealthChecks) SetAddresses([]netip.Addr) {}
