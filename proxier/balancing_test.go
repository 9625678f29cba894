package proxier

import (
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// rampStep is the time from one weight to the next under slowStart.
const rampStep = 10 * time.Second

func slowStart(s *cluster.Service) { s.Balancing.SlowStart = 9 * rampStep }

func scheduledBy(name string) option {
	return func(s *cluster.Service) { s.Balancing.Scheduler = name }
}

func drainFor(d time.Duration) option {
	return func(s *cluster.Service) { s.Balancing.DrainTimeout = &d }
}

func startWarming(r *rig) {
	r.startWith(put(svc("web", webIP, slowStart)), endpoints("web", ready(podA)))
	r.apply(endpoints("web", ready(podA), ready(podB)))
}

func TestANewEndpointClimbsWithOneWriteAStep(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		startWarming(r)
		for weight := uint32(10); weight <= 100; weight += 10 {
			r.expectWeights(tcp(webIP), weights{podA: 100, podB: weight})
			expect(t, "writes", len(r.calls(writeCall)), 1)
			r.wait(rampStep)
		}
		r.expectWrites()
		var polled int
		r.betweenSyncs(func() { polled = r.proxier.servers.queue.classes[toPollWarmUp].Len() })
		expect(t, "virtual servers that are polled", polled, 0)
	})
}

func TestARestartResumesTheClimb(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		startWarming(r)
		r.wait(4 * rampStep)
		r.stop()
		r.tap.take()
		r.start()
		r.expectWrites()
		r.wait(rampStep)
		r.expectWeights(tcp(webIP), weights{podA: 100, podB: 60})

		r.stop()
		r.startWith(endpoints("web", ready(podA), ready(podB), ready(podC)))
		r.expectWeights(tcp(webIP), weights{podA: 100, podB: 60, podC: 10})
	})
}

func TestWhatWarmsUp(t *testing.T) {
	both := endpoints("web", ready(podA), ready(podB))
	slowCanary := func(weight uint32) change {
		return put(svc("web", webIP, slowStart, func(s *cluster.Service) {
			s.Balancing.Weights = []cluster.WeightRule{{Subject: cluster.NodeName, Pattern: thisNode, Weight: weight}}
		}))
	}
	for name, tc := range map[string]struct {
		events func(*rig)
		want   weights
	}{
		"not what serves when the annotation comes": {
			func(r *rig) { r.startWith(put(svc("web", webIP)), both); r.apply(put(svc("web", webIP, slowStart))) },
			weights{podA: 100, podB: 100},
		},
		"not what another proxy left at weight 1": {
			func(r *rig) {
				r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA), here(ready(podB))))
				r.stop()
				r.startWith(slowCanary(10))
			},
			weights{podA: 100, podB: 10},
		},
		"only a canary that came while the proxy was down": {
			func(r *rig) {
				r.startWith(slowCanary(5), endpoints("web", ready(podA)))
				r.stop()
				r.startWith(endpoints("web", ready(podA), here(ready(podB))))
			},
			weights{podA: 1000, podB: 5},
		},
		"not one whose weight was tampered with": {
			func(r *rig) {
				r.startWith(put(svc("web", webIP, slowStart)), both)
				r.tamper(ipvs.Op{Verb: ipvs.UpdateReal, Key: tcp(webIP), Real: r.dump().reals[tcp(webIP)][1].Addr})
				r.wait(syncPeriod + time.Second)
			},
			weights{podA: 100, podB: 100},
		},
		"not once the annotation goes": {
			func(r *rig) { startWarming(r); r.apply(put(svc("web", webIP))) },
			weights{podA: 1, podB: 1},
		},
		"one that is ready again": {
			func(r *rig) {
				r.fake.setConnections(podB, 1, 0)
				r.startWith(put(svc("web", webIP, slowStart)), both)
				r.apply(endpoints("web", ready(podA), notServing(podB)))
				r.apply(both)
			},
			weights{podA: 100, podB: 10},
		},
		"one whose creation was not acknowledged": {
			func(r *rig) {
				r.startWith(put(svc("web", webIP, slowStart)), endpoints("web", ready(podA)))
				r.tap.setFault(failing("create real", lostReply))
				r.apply(both)
				r.wait(rampStep + time.Second)
			},
			weights{podA: 100, podB: 20},
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(_ *testing.T, r *rig) {
				tc.events(r)
				r.expectWeights(tcp(webIP), tc.want)
			})
		})
	}
}

func TestAServicesOwnDeadlineEndsEveryDrain(t *testing.T) {
	const own = 2 * drainTimeout
	terminate := endpoints("web", terminating(podA), stable)
	leave := endpoints("web", stable)
	for name, changes := range map[string][2]change{
		"terminating":            {terminate, terminate},
		"not serving":            {endpoints("web", notServing(podA), stable), leave},
		"passed over":            {endpoints("web", forZone("west", ready(podA)), stable), terminate},
		"left while terminating": {terminate, leave},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(_ *testing.T, r *rig) {
				key := startBusy(r, ipvs.TCP)
				r.apply(put(svc("web", webIP, drainFor(own))), changes[0])
				r.wait(10 * time.Second)
				r.apply(changes[1])
				r.wait(own - 11*time.Second)
				r.expectWeights(key, aDrains)
				r.wait(2 * time.Second)
				r.expectWeights(key, alone)
			})
		})
	}
}

func TestUDPFlowsMoveAtTheServicesDeadline(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("dns", webIP, over(ipvs.UDP), drainFor(time.Minute))), endpoints("dns", ready(podA), ready(podB)))
		r.fake.addFlows(flowsTo(podA)[0], flowsTo(podB)[0])
		r.apply(endpoints("dns", terminating(podA), ready(podB)))
		r.wait(59 * time.Second)
		expect(t, "flows before the deadline", len(r.fake.udpFlows()), 2)
		r.wait(2 * time.Second)
		expect(t, "flows", r.fake.udpFlows(), flowsTo(podB)[:1])
	})
}

func TestASchedulerThatTheKernelLacksCostsOneEvent(t *testing.T) {
	for _, secretive := range []bool{false, true} {
		onFake(t, func(t *testing.T, r *rig) {
			r.fake.lacks = "mh"
			r.fake.secretive = secretive
			told := r.observe()
			r.startWith(put(svc("web", webIP, scheduledBy("mh"))), endpoints("web", ready(podA)))
			r.wait(time.Second)
			r.apply(endpoints("web", ready(podA), ready(podB)))
			expect(t, "scheduler", r.dump().virtuals[0].Settings.Scheduler, "rr")
			r.expectWeights(tcp(webIP), weights{podA: 1, podB: 1})
			expect(t, "Events", told.read().problems, []metrics.Reason{metrics.InvalidValue})
		})
	}
}

func TestASchedulerThatCannotStartLeavesTheOldOne(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.fake.cannotStart = "mh"
		told := r.observe()
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
		r.apply(put(svc("web", webIP, scheduledBy("mh"))))
		for range 30 {
			expect(t, "scheduler", r.dump().virtuals[0].Settings.Scheduler, "rr")
			r.wait(time.Second)
		}
		expect(t, "the first Event", told.read().problems[:1], []metrics.Reason{metrics.WriteFailed})
	})
}

func TestRestartsDoNotPutOffADrainsDeadline(t *testing.T) {
	terminate := endpoints("web", terminating(podA), stable)
	leave := endpoints("web", stable)
	for name, tc := range map[string]struct {
		protocol ipvs.Protocol
		changes  []change
	}{
		"the Service's own":                     {ipvs.TCP, []change{put(svc("web", webIP, drainFor(drainTimeout))), terminate}},
		"of a pod that is gone":                 {ipvs.TCP, []change{terminate, leave}},
		"of a UDP endpoint that is passed over": {ipvs.UDP, []change{endpoints("web", forZone("west", ready(podA)), stable)}},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(_ *testing.T, r *rig) {
				key := startBusy(r, tc.protocol)
				for _, c := range tc.changes {
					r.apply(c)
				}
				r.tap.take()
				for range 4 {
					r.wait(drainTimeout/4 - time.Second)
					r.stop()
					r.start()
				}
				r.expectWrites()
				r.wait(5 * time.Second)
				r.expectWeights(key, alone)
			})
		})
	}
}

func TestAStepWaitsWhileItWouldHandANewEndpointMoreThanItsShare(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.fake.setTotal(podA, 1000)
		startWarming(r)
		r.fake.setTotal(podB, 1) // wrr began its round there
		r.wait(3 * rampStep)
		r.expectWeights(tcp(webIP), weights{podA: 100, podB: 10})

		r.fake.setTotal(podA, 1010)
		r.wait(time.Second)
		r.expectWeights(tcp(webIP), weights{podA: 100, podB: 40})

		r.fake.setTotal(podB, 9)
		r.wait(6 * rampStep)
		r.expectWeights(tcp(webIP), weights{podA: 100, podB: 100})
	})
}
