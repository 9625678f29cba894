package proxier

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// reportProblems logs, and raises an Event for, each problem that the next plan has and the old plan has not.
func (t *serviceTable) reportProblems(object *cluster.Service, old, next *plan.Plan) {
	reportNew := func(reason metrics.Reason, old, next []string) {
		if len(next) == 0 {
			return
		}
		known := sets.New(old...)
		for _, problem := range next {
			if !known.Has(problem) {
				t.report.Problem(object, reason, problem)
			}
		}
	}
	reportNew(metrics.InvalidValue, old.Problems, next.Problems)
	reportNew(metrics.FamilyUnguarded, old.Unguarded, next.Unguarded)
	reportNew(metrics.NoDirectForwarding, old.NotDirect, next.NotDirect)
	reportNew(metrics.PortReserved, old.Reserved, next.Reserved)
	if next.TooLarge != "" && next.TooLarge != old.TooLarge {
		t.report.Problem(object, metrics.TooLarge, next.TooLarge)
	}
}

func (s *service) markLost(key ipvs.Key) {
	if s.lost == nil {
		s.lost = sets.New[ipvs.Key]()
	}
	s.lost.Insert(key)
}

// reportConflicts raises an Event, once, on each Service that wants this virtual server but loses it to another Service.
func (t *serviceTable) reportConflicts(server *virtualServer) {
	for i, claim := range server.claims {
		claimant := t.byName[claim.Service.Name]
		if i == 0 {
			delete(claimant.lost, server.key)
		} else if !claimant.lost.Has(server.key) {
			claimant.markLost(server.key)
			t.report.Problem(claim.Service, metrics.AddressConflict, fmt.Sprintf("%s is not programmed: Service %s already uses this address and port", server.key, server.claims[0].Service.Name))
		}
	}
}
