package proxier

import (
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// fate is what becomes of a real server that is no longer chosen.
type fate uint8

const (
	removedAtOnce fate = iota
	staysEvenIfIdle
	staysUntilIdle
	staysUntilIdleOrTimeout
)

// In these tests podA drains, and podB stays chosen.
var (
	stable         = here(forZone("east", ready(podB)))
	aDrains, alone = weights{podA: 0, podB: 1}, weights{podB: 1}
)

func startBusy(r *rig, protocol ipvs.Protocol) ipvs.Key {
	r.fake.setConnections(podA, 1, 0)
	r.startWith(put(svc("web", webIP, over(protocol))), endpoints("web", ready(podA), stable))
	return keyOf(ip(webIP), 80, protocol)
}

func TestDraining(t *testing.T) {
	terminate := endpoints("web", terminating(podA), stable)
	leave := endpoints("web", stable)
	goLocal := func(r *rig) {
		next := *r.services[named("web")]
		internalLocal(&next)
		put(&next)(r)
	}
	apply := func(changes ...change) func(*rig) { return func(r *rig) { r.apply(changes...) } }
	for name, tc := range map[string]struct {
		events      func(*rig)
		stream, udp fate
	}{
		"terminating and serving": {apply(terminate), staysEvenIfIdle, staysEvenIfIdle},
		"passed over by a hint":   {apply(endpoints("web", forZone("west", ready(podA)), stable)), staysUntilIdle, staysUntilIdleOrTimeout},
		"passed over by a policy": {apply(goLocal), staysUntilIdle, staysUntilIdleOrTimeout},
		"not serving":             {apply(endpoints("web", notServing(podA), stable)), staysUntilIdle, removedAtOnce},
		"left otherwise":          {apply(leave), staysUntilIdle, removedAtOnce},
		"left while terminating": {
			func(r *rig) { r.apply(terminate); r.wait(time.Minute); r.apply(leave) }, staysUntilIdleOrTimeout, removedAtOnce,
		},
		"terminated and left in merged updates": {apply(terminate, leave), staysUntilIdleOrTimeout, removedAtOnce},
		"terminating across a restart": {
			func(r *rig) { r.apply(terminate); r.stop(); r.start() }, staysEvenIfIdle, staysEvenIfIdle,
		},
		"left after a restart in mid-drain": {
			func(r *rig) { r.apply(terminate); r.stop(); r.start(); r.apply(leave) }, staysUntilIdleOrTimeout, removedAtOnce,
		},
		"in no slice at start": {
			func(r *rig) { r.apply(terminate); r.stop(); r.startWith(leave) }, staysUntilIdle, removedAtOnce,
		},
	} {
		for protocol, want := range map[ipvs.Protocol]fate{ipvs.TCP: tc.stream, ipvs.SCTP: tc.stream, ipvs.UDP: tc.udp} {
			t.Run(name+"/"+protocol.String(), func(t *testing.T) {
				for _, check := range []func(*rig, ipvs.Key){want.whileBusy, want.onceIdle} {
					onFake(t, func(_ *testing.T, r *rig) {
						key := startBusy(r, protocol)
						tc.events(r)
						check(r, key)
					})
				}
			})
		}
	}
}

func (f fate) expect(r *rig, key ipvs.Key, goneFrom fate) {
	r.t.Helper()
	if f == removedAtOnce || f >= goneFrom {
		r.expectWeights(key, alone)
	} else {
		r.expectWeights(key, aDrains)
	}
}

const never = staysUntilIdleOrTimeout + 1

func (f fate) whileBusy(r *rig, key ipvs.Key) {
	f.expect(r, key, never)
	r.wait(drainTimeout - time.Millisecond)
	f.expect(r, key, never)
	r.wait(drainTick)
	f.expect(r, key, staysUntilIdleOrTimeout)
	r.wait(2 * syncPeriod)
	f.expect(r, key, staysUntilIdleOrTimeout)
}

func (f fate) onceIdle(r *rig, key ipvs.Key) {
	r.fake.setConnections(podA, 0, 1) // closing is not yet closed
	r.wait(5 * time.Second)
	f.expect(r, key, never)
	r.fake.endConnections()
	r.wait(2 * drainTick)
	f.expect(r, key, staysUntilIdle)
	r.wait(2 * syncPeriod)
	f.expect(r, key, staysUntilIdle)
}

func TestAnEndpointChosenAgainGetsItsWeightBack(t *testing.T) {
	for _, protocol := range protocols {
		t.Run(protocol.String(), func(t *testing.T) {
			onFake(t, func(_ *testing.T, r *rig) {
				key := startBusy(r, protocol)
				r.apply(endpoints("web", terminating(podA), stable))
				if protocol != ipvs.UDP {
					r.apply(endpoints("web", stable)) // its deadline must be called off too
				}
				r.wait(drainTimeout / 2)
				r.tap.take()
				r.apply(endpoints("web", ready(podA), stable))
				r.wait(2 * drainTimeout)
				r.expectWrites("update real server 10.244.0.1:8080 of " + key.String() + " (weight 1)")
				expect(r.t, "threshold", r.dump().reals[key][0].UpperThreshold, 0)
			})
		})
	}
}

func TestTerminatingEndpointsServeWhileNoOtherIsReady(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		key := startBusy(r, ipvs.TCP)
		r.apply(endpoints("web", terminating(podA), here(terminating(podB))))
		r.expectWrites()
		r.apply(endpoints("web", terminating(podA), here(terminating(podB)), ready(podC)))
		r.expectWeights(key, weights{podA: 0, podB: 0, podC: 1})
	})
}

func TestUDPFlowsThatWouldNoLongerBeMasqueradedMoveAtOnce(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.fake.setConnections(podA, 0, 1)
		r.startWith(put(svc("dns", webIP, over(ipvs.UDP), externalIP(publicIP))), endpoints("dns", ready(podA), stable))
		r.fake.addFlows(flowsTo(podA)[2], flowsTo(podB)[2])
		r.apply(put(svc("dns", webIP, over(ipvs.UDP), externalIP(publicIP), externalLocal)))
		r.expectWeights(keyOf(ip(publicIP), 80, ipvs.UDP), alone)
		expect(t, "flows", r.fake.udpFlows(), flowsTo(podB)[2:3])
	})
}
