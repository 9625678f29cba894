package proxier

import (
	"context"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// Summary is what a Proxier knows of all its Services together, at one moment.
type Summary struct {
	// Services counts the Services that have a frontend, and Endpoints counts the entries of their slices.
	Services, Endpoints, VirtualServers int
	// Ejected counts the ejected endpoints of each Service that has any.
	Ejected map[cluster.Name]int
	// FailedWrites has only the writes that are still pending.
	FailedWrites map[cluster.Name]FailedWrite
}

// ViewSummary returns a summary of the Services that the loop has planned.
func (p *Proxier) ViewSummary(ctx context.Context) (Summary, error) {
	return view(ctx, p, func(p *Proxier) Summary { return p.services.summary() })
}

func (t *serviceTable) summary() Summary {
	sum := Summary{Ejected: map[cluster.Name]int{}, FailedWrites: map[cluster.Name]FailedWrite{}}
	for name, s := range t.byName {
		if len(s.plan.Frontends) == 0 {
			continue
		}
		sum.Services++
		for _, slice := range s.slices {
			sum.Endpoints += len(slice.Endpoints)
		}
		for frontend := range s.plan.VirtualServers {
			if t.servers.byKey[frontend.Key].want == frontend {
				sum.VirtualServers++
			}
		}
		if len(s.plan.Ejected) > 0 {
			sum.Ejected[name] = len(s.plan.Ejected)
		}
		if s.failedWrite == nil {
			continue
		}
		if failed := t.view(s).FailedWrite; failed.Pending {
			sum.FailedWrites[name] = *failed
		}
	}
	return sum
}
