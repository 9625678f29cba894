package proxier

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/takeover"
)

var (
	felixBefore  = takeover.FelixRules{WithoutIPVS: true}
	felixHalfway = takeover.FelixRules{WithoutIPVS: true, WithIPVS: true}
	felixAfter   = takeover.FelixRules{WithIPVS: true}
)

// besideFelix gives the node these rules of Felix, and returns a function that changes them.
func (r *rig) besideFelix(rules takeover.FelixRules) (change func(takeover.FelixRules)) {
	var current atomic.Pointer[takeover.FelixRules]
	current.Store(&rules)
	r.felixRules = func() (takeover.FelixRules, error) { return *current.Load(), nil }
	return func(rules takeover.FelixRules) { current.Store(&rules) }
}

// expectWaiting wants a proxy that has created the device, and nothing that would forward a packet.
func (r *rig) expectWaiting() {
	r.t.Helper()
	expect(r.t, "the device is created", slices.Contains(r.calls(ensureCall), "ensure device"), true)
	expect(r.t, "virtual servers", len(r.dump().virtuals), 0)
	expect(r.t, "ready", r.proxier.Status().Ready, false)
}

func TestTheTakeOverWaitsForFelixHoweverLong(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		told := r.observe()
		r.options.Predecessor = &fakePredecessor{rig: r}
		setFelix := r.besideFelix(felixBefore)
		r.apply(put(svc("web", webIP)), endpoints("web", ready(podA)))
		r.start()

		r.wait(10 * takeover.FelixRestartLimit)
		r.expectWaiting()
		expect(t, "healthy", r.proxier.Status().Healthy, true)
		expect(t, "an Event is raised", slices.Contains(told.read().problems, metrics.CalicoNotReady), true)

		r.wait(takeover.FelixRestartLimit - time.Second)
		setFelix(felixHalfway)
		r.wait(5 * time.Second)
		expect(t, "virtual servers while one family lacks the support", len(r.dump().virtuals), 0)

		r.apply(endpoints("web", ready(podB)))
		setFelix(felixAfter)
		r.wait(time.Second)
		expect(t, "ready", r.proxier.Status().Ready, true)
		r.expectWeights(tcp(webIP), weights{podB: 1})
	})
}

func TestTheWaitForFelixHasALimit(t *testing.T) {
	for name, c := range map[string]struct {
		kubeProxyServes bool
		rules           takeover.FelixRules
	}{
		"if Felix may need our Services to start":    {false, felixBefore},
		"if Felix has left rules in another backend": {true, felixHalfway},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				told := r.observe()
				if c.kubeProxyServes {
					r.options.Predecessor = &fakePredecessor{rig: r}
				}
				r.besideFelix(c.rules)
				r.apply(put(svc("web", webIP)), endpoints("web", ready(podA)))
				r.start()

				r.wait(takeover.FelixRestartLimit - time.Second)
				r.expectWaiting()

				r.wait(2 * time.Second)
				expect(t, "ready", r.proxier.Status().Ready, true)
				expect(t, "Events", told.read().problems, []metrics.Reason{metrics.CalicoNotReady})
			})
		})
	}
}

func TestARestartDoesNotWaitForFelix(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
		r.stop()
		r.besideFelix(felixBefore)

		r.start()

		expect(t, "ready", r.proxier.Status().Ready, true)
	})
}
