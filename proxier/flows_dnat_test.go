package proxier

import (
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// dnatTo returns an open connection to the ClusterIP, as kube-proxy's other modes leave it.
func dnatTo(pod string) conntrack.Flow {
	flow := flowsTo(pod)[0]
	flow.Replied = true
	flow.DNAT = true
	return flow
}

func unanswered(flow conntrack.Flow) conntrack.Flow {
	flow.Replied = false
	return flow
}

func onFakeWithStreams(t *testing.T, test func(t *testing.T, r *rig, protocol ipvs.Protocol)) {
	for _, protocol := range []ipvs.Protocol{ipvs.TCP, ipvs.SCTP} {
		t.Run(protocol.String(), func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) { test(t, r, protocol) })
		})
	}
}

func TestAnUnansweredSteeredAttemptLeavesAnEndpointThatIsNotChosen(t *testing.T) {
	for name, next := range map[string]change{
		"removed":     endpoints("web", ready(podB)),
		"not serving": endpoints("web", notServing(podA), ready(podB)),
		"terminating": endpoints("web", terminating(podA), ready(podB)),
	} {
		t.Run(name, func(t *testing.T) {
			onFakeWithStreams(t, func(t *testing.T, r *rig, protocol ipvs.Protocol) {
				r.startWith(put(svc("web", webIP, over(protocol), externalIP(publicIP), externalLocal)), endpoints("web", ready(podA), ready(podB)))
				kept := []conntrack.Flow{steeredTo(podA), unanswered(steeredTo(podB))}
				r.fake.addFlowsOf(protocol, append(kept, unanswered(steeredTo(podA)))...)
				r.apply(next)
				expect(t, "flows", r.fake.flowsOf(protocol), kept)
			})
		})
	}
}

func TestFlowsThatWereSteeredAreStillSwept(t *testing.T) {
	onFakeWithStreams(t, func(t *testing.T, r *rig, protocol ipvs.Protocol) {
		r.startWith(put(svc("web", webIP, over(protocol), externalIP(publicIP), externalLocal)), endpoints("web", ready(podA), ready(podB)))
		r.fake.addFlowsOf(protocol, unanswered(steeredTo(podA)))
		r.apply(put(svc("web", webIP, over(protocol), externalIP(publicIP))))
		expect(t, "flows to a chosen endpoint", len(r.fake.flowsOf(protocol)), 1)
		r.apply(endpoints("web", ready(podB)))
		expect(t, "flows to a removed endpoint", r.fake.flowsOf(protocol), nil)
	})
}

func TestFlowsThatKubeProxyLeftFollowTheirEndpoints(t *testing.T) {
	onFakeWithStreams(t, func(t *testing.T, r *rig, protocol ipvs.Protocol) {
		flows := func() []conntrack.Flow { return r.fake.flowsOf(protocol) }
		r.fake.addFlowsOf(protocol, dnatTo(podA), dnatTo(podB), unanswered(dnatTo(podA)), unanswered(dnatTo(podC)))
		r.startWith(put(svc("web", webIP, over(protocol))), endpoints("web", ready(podA), ready(podB)))
		expect(t, "flows at start", flows(), []conntrack.Flow{dnatTo(podA), dnatTo(podB), unanswered(dnatTo(podA))})

		r.apply(endpoints("web", terminating(podA), ready(podB)))
		expect(t, "flows while a pod terminates", flows(), []conntrack.Flow{dnatTo(podA), dnatTo(podB)})

		r.apply(endpoints("web", ready(podB)))
		r.wait(time.Minute)
		expect(t, "flows once it is gone", flows(), []conntrack.Flow{dnatTo(podB)})

		r.apply(remove("web"))
		expect(t, "flows of a deleted Service", flows(), nil)
	})
}

func TestFlowsThatKubeProxyLeftLastUntilTheDeadline(t *testing.T) {
	onFakeWithStreams(t, func(t *testing.T, r *rig, protocol ipvs.Protocol) {
		r.fake.addFlowsOf(protocol, dnatTo(podA))
		r.startWith(put(svc("web", webIP, over(protocol), drainFor(time.Minute))), endpoints("web", ready(podA), ready(podB)))
		r.apply(endpoints("web", ready(podB)))
		r.wait(59 * time.Second)
		expect(t, "flows before the deadline", len(r.fake.flowsOf(protocol)), 1)
		r.wait(2 * time.Second)
		expect(t, "flows after it", r.fake.flowsOf(protocol), nil)
	})
}

func TestScansEndWithTheLastFlowThatKubeProxyLeft(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.fake.addFlowsOf(ipvs.TCP, unanswered(dnatTo(podA)))
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA), ready(podB), ready(podC)))
		r.apply(endpoints("web", ready(podB), ready(podC)))
		expect(t, "flows", r.fake.flowsOf(ipvs.TCP), nil)
		r.calls() // those so far
		r.apply(endpoints("web", ready(podC)))
		expect(t, "scans", r.calls(sweepCall), nil)
	})
}

// stalePredecessor sends a client to an endpoint that has gone, at the last moment before its rules are removed.
type stalePredecessor struct{ fake *fake }

func (stalePredecessor) Serving() (bool, error) { return true, nil }

func (p stalePredecessor) Remove() error {
	time.Sleep(time.Second)
	for _, protocol := range protocols {
		p.fake.addFlowsOf(protocol, unanswered(dnatTo(podC)))
	}
	return nil
}

func TestFlowsAreSweptOnceKubeProxysRulesHaveGone(t *testing.T) {
	for _, protocol := range protocols {
		t.Run(protocol.String(), func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.options.Predecessor = stalePredecessor{r.fake}
				r.startWith(put(svc("web", webIP, over(protocol))), endpoints("web", ready(podA)))
				r.wait(2 * time.Second)
				expect(t, "flows", r.fake.flowsOf(protocol), nil)
			})
		})
	}
}

// Where a routing rule keeps a pod from IPVS, any Service's flows can have a DNAT.
func TestFlowsOfClientsThatAreRoutedPastIPVSAreSwept(t *testing.T) {
	onFakeWithStreams(t, func(t *testing.T, r *rig, protocol ipvs.Protocol) {
		r.startWith(put(svc("web", webIP, over(protocol), drainFor(time.Minute))), endpoints("web", ready(podA), ready(podB)))
		r.betweenSyncs(func() { r.proxier.servers.kernel.RoutesPastIPVS = func() bool { return true } })
		r.fake.addFlowsOf(protocol, dnatTo(podA), unanswered(dnatTo(podA)))
		r.apply(endpoints("web", ready(podB)))
		r.wait(59 * time.Second)
		expect(t, "flows before the deadline", r.fake.flowsOf(protocol), []conntrack.Flow{dnatTo(podA)})
		r.wait(2 * time.Second)
		expect(t, "flows after it", r.fake.flowsOf(protocol), nil)
	})
}
