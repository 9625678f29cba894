package proxier

import (
	"context"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// auditSchedulers follows modules that are installed while the proxy runs. Asking for a missing
// scheduler starts modprobe, so it asks only for those that a Service wants, and forgets the others.
func (r worker) auditSchedulers(ctx context.Context) {
	missing := ask(ctx, r, func(p *Proxier) ipvs.SchedulerSet { return p.servers.schedulers.Missing(0) })
	if missing == 0 {
		return
	}
	wanted := ask(ctx, r, func(p *Proxier) ipvs.SchedulerSet { return p.services.wantedSchedulers() })
	var stale ipvs.SchedulerSet
	for _, name := range ipvs.Schedulers {
		if missing.Has(name) && (!wanted.Has(name) || r.kernel.IPVS.CheckScheduler(name) == nil) {
			stale = stale.With(name)
		}
	}
	if stale != 0 {
		r.post(ctx, staleSchedulers{stale}.apply)
	}
}

func (t *serviceTable) wantedSchedulers() (wanted ipvs.SchedulerSet) {
	for _, s := range t.byName {
		wanted |= s.plan.Schedulers
	}
	return wanted
}

// staleSchedulers are remembered as missing, and may no longer be.
type staleSchedulers struct{ schedulers ipvs.SchedulerSet }

func (f staleSchedulers) apply(p *Proxier) {
	p.servers.schedulers.Forget(f.schedulers)
	p.sync(func(r *round) {
		for name, s := range p.services.byName {
			if s.plan.Schedulers&f.schedulers != 0 {
				p.services.replan(r, name, cluster.Change{})
			}
		}
	})
}
