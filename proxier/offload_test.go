package proxier

import (
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func offloaded(s *cluster.Service) { s.Balancing.Offload = true }

// Only the deletion of its conntrack entry ends such a flow. It may have begun after the last scan of conntrack.
func TestAnOffloadedFlowIsCutLikeAnyOther(t *testing.T) {
	for name, c := range map[string]struct {
		timeout time.Duration
		changes []change
	}{
		"at once":                   {0, []change{endpoints("web", ready(podB))}},
		"at the deadline":           {time.Minute, []change{endpoints("web", ready(podB))}},
		"with its Service":          {time.Minute, []change{remove("web")}},
		"after the annotation left": {0, []change{put(svc("web", webIP, drainFor(0))), endpoints("web", ready(podB))}},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.startWith(put(svc("web", webIP, offloaded, drainFor(c.timeout))), endpoints("web", ready(podA), ready(podB)))
				r.fake.addFlowsOf(ipvs.TCP, dnatTo(podA))
				for _, next := range c.changes {
					expect(t, "flows before a change", r.fake.flowsOf(ipvs.TCP), []conntrack.Flow{dnatTo(podA)})
					r.apply(next)
				}
				r.wait(c.timeout + 2*time.Second)
				expect(t, "flows", r.fake.flowsOf(ipvs.TCP), nil)
			})
		})
	}
}
