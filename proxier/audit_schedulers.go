package proxier

import (
	"context"

	"github.com/ipvs-proxy/ipvs-proxy/internal/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// auditSchedulers asks again for the missing schedulers that a Service wants, since their modules may have been installed.
func (r reader) auditSchedulers(ctx context.Context) {
	missing := ask(ctx, r, func(p *Proxier) ipvs.SchedulerSet { return p.services.wantedMissingSchedulers() })
	var found ipvs.SchedulerSet
	for _, name := range ipvs.Schedulers {
		if missing.Has(name) && r.kernel.IPVS.CheckScheduler(name) == nil {
			found = found.With(name)
		}
	}
	if found != 0 {
		r.send(ctx, schedulersFound{found})
	}
}

func (t *serviceTable) wantedMissingSchedulers() ipvs.SchedulerSet {
	missing := t.servers.schedulers.Missing(0)
	if missing == 0 {
		return 0
	}
	var wanted ipvs.SchedulerSet
	for _, s := range t.byName {
		wanted |= s.plan.Schedulers
	}
	return wanted & missing
}

type schedulersFound struct{ schedulers ipvs.SchedulerSet }

func (f schedulersFound) apply(p *Proxier) {
	p.servers.schedulers.NoteFound(f.schedulers)
	p.sync(func(r *round) {
		for name, s := range p.services.byName {
			if s.plan.Schedulers&f.schedulers != 0 {
				p.services.replan(r, name, cluster.Change{})
			}
		}
	})
}
