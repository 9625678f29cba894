package proxier

import (
	"context"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/prober"
)

// PlanOnly plans every Service in options.Store as a proxy that starts would. It returns this node as the plans
// see it, and a view of each Service. It ignores options.Checks and options.Log.
//
// PlanOnly writes nothing, and leaves the store's list of changes alone. It reads no virtual or real server,
// so a Service that is too large gets no frontends. Its probes can make the kernel load a module.
func PlanOnly(options Options) (plan.Node, []ServiceView, error) {
	p := newOneShot(options)
	// A plan depends on the bound addresses only while the other nodes' addresses are unknown.
	if !p.store.Peers().Known && p.store.NeedsNodeAddresses() {
		if _, err := p.shared.addresses.adopt(); err != nil {
			return plan.Node{}, nil, err
		}
	}
	r := &round{}
	p.services.replaceNode(r, options.Prober.Probe(prober.Request{Listeners: true}))
	for _, object := range p.store.Services() {
		p.services.replan(r, object.Name, cluster.Change{})
	}
	views := make([]ServiceView, 0, len(p.services.byName))
	for _, s := range p.services.byName {
		views = append(views, p.services.view(s))
	}
	return *p.services.node, views, nil
}

// newOneShot returns a Proxier for PlanOnly or DryRun. It opens no health-check port and logs nothing.
func newOneShot(options Options) *Proxier {
	options.Checks = inert{}
	options.Log = zap.NewNop()
	options.Features = append(slices.Clip(options.Features), givenEjections{all: options.Ejections})
	return New(options)
}

// givenEjections tells the plans which endpoints a running proxy's outlier detection has ejected.
type givenEjections struct {
	feature.Base
	all map[cluster.Name]plan.Ejections
}

func (g givenEjections) Describe(service cluster.Name, observed *feature.Observed) {
	observed.Ejections = g.all[service]
}

// syncOnce reads what the kernel holds, and syncs until every Service in the store has been written once. It is used in place of Run.
// It does not wait to retry a failed write.
func (p *Proxier) syncOnce(ctx context.Context) error {
	if err := p.adopt(ctx, nil); err != nil {
		return err
	}
	if err := p.prepare(ctx); err != nil {
		return err
	}
	p.firstSync()
	for p.servers.hasBacklog() {
		p.sync(takeNothing)
	}
	return nil
}

// inert stands in for the sysctls, the reserved ports and the health-check servers. It does nothing.
type inert struct{}

func (inert) Ensure() ([]string, error)   { return nil, nil }
func (inert) Reserve(_, _ []uint16) error { return nil }
func (inert) Set(healthcheck.Check)       {}
func (inert) Remove(uint16)               {}
func (inert) SetAddresses([]netip.Addr)   {}
