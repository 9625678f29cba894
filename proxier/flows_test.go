package proxier

import (
	"net/netip"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

var dns = svc("dns", webIP, over(ipvs.UDP), nodePort(30053), externalIP(publicIP), loadBalancer("203.0.113.2"))

// flowsTo returns a flow to a pod through each address of dns. With no pod they are untranslated.
func flowsTo(pod string) []conntrack.Flow {
	var flows []conntrack.Flow
	for _, text := range []string{"10.96.0.1:80", "192.168.0.1:30053", "203.0.113.1:80", "203.0.113.2:80"} {
		flow := conntrack.Flow{Destination: netip.MustParseAddrPort(text), Backend: netip.MustParseAddrPort(text)}
		if pod != "" {
			flow.Backend = netip.AddrPortFrom(ip(pod), 8080)
		}
		flows = append(flows, flow)
	}
	return flows
}

func TestUDPFlowsAreSwept(t *testing.T) {
	unrelated := conntrack.Flow{Destination: netip.MustParseAddrPort("10.96.0.1:81"), Backend: netip.MustParseAddrPort("10.244.0.1:8080")}
	restart := func(r *rig) { r.stop(); r.start() }
	both := endpoints("dns", ready(podA), ready(podB))
	apply := func(c change) func(*rig) { return func(r *rig) { r.apply(c) } }
	for name, tc := range map[string]struct {
		before      change
		event       func(*rig)
		stale, kept []conntrack.Flow
	}{
		"when their endpoint is removed":      {both, apply(endpoints("dns", ready(podB))), flowsTo(podA), flowsTo(podB)},
		"when their endpoint stops serving":   {both, apply(endpoints("dns", notServing(podA), ready(podB))), flowsTo(podA), flowsTo(podB)},
		"but not from a terminating endpoint": {both, apply(endpoints("dns", terminating(podA), ready(podC))), flowsTo(podB), flowsTo(podA)},
		"when their Service goes":             {both, apply(remove("dns")), flowsTo(podA), nil},
		"when the first endpoint comes":       {endpoints("dns"), apply(both), flowsTo(""), nil},
		"at start":                            {both, restart, flowsTo(podC), flowsTo(podA)},
		"at start, if their Service has gone": {both, func(r *rig) { r.stop(); r.startWith(remove("dns")) }, flowsTo(podA), nil},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.startWith(put(dns), tc.before)
				kept := append([]conntrack.Flow{unrelated}, tc.kept...)
				r.fake.addFlows(append(tc.stale, kept...)...)
				tc.event(r)
				expect(t, "flows", r.fake.udpFlows(), kept)
			})
		})
	}
}

func TestTCPChangesAndNewEndpointsCauseNoSweep(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(dns), endpoints("dns", ready(podA)), put(svc("api", apiIP)), endpoints("api", ready(podA)))
		r.apply(remove("api"), endpoints("dns", ready(podA), ready(podB)))
		expect(t, "sweeps", r.calls(sweepCall), nil)
	})
}

func TestASweepScansOnlyTheFamiliesThatNeedIt(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.apply(put(svc("dns", webIP, over(ipvs.UDP))), endpoints("dns", ready(podA)))
		r.start()
		r.apply(endpoints("dns", ready(podB)))
		r.apply(put(svc("dns6", "fd00:96::1", over(ipvs.UDP))))
		expect(t, "scans", r.calls(sweepCall), []string{"sweep UDP", "sweep UDP", "sweep UDP over IPv6"})
	})
}

// A client that keeps sending would get its stale flow back from a sweep that came too early.
func TestASweepWaitsForTheKernelToForward(t *testing.T) {
	for _, call := range []string{"create virtual server", "create real server", "add 203.0.113.1,udp:80 to ipset KUBE-LOAD-BALANCER-FW", "bind", "sweep"} {
		t.Run(call, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.start()
				early := flowsTo("")[2:3]
				r.fake.addFlows(early...)
				r.tap.setFault(failing(call, refused))
				r.apply(put(svc("dns", webIP, over(ipvs.UDP), loadBalancer(publicIP, "198.51.100.0/24"))), endpoints("dns", ready(podA)))
				expect(t, "flows", r.fake.udpFlows(), early)
				r.tap.setFault(nil)
				r.wait(longestRetryWait)
				expect(t, "flows", r.fake.udpFlows(), nil)
			})
		})
	}
}

func TestOnlyAnAttemptFromBeforeTheServiceIsSweptOfTCP(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		early := flowsTo("")[0]
		forwarded := flowsTo(podC)[0]
		answered := flowsTo("")[0]
		answered.Replied = true
		r.start()
		r.fake.addFlowsOf(ipvs.TCP, early, forwarded, answered)
		r.apply(put(svc("web", webIP)), endpoints("web", ready(podA)))
		expect(t, "flows", r.fake.flowsOf(ipvs.TCP), []conntrack.Flow{forwarded, answered})
	})
}

// steeredTo returns a flow from an inside client of the external IP.
func steeredTo(pod string) conntrack.Flow {
	flow := flowsTo(pod)[2]
	flow.Replied = true
	flow.DNAT = true
	return flow
}

func TestSteeredFlowsDrainAsOthersDo(t *testing.T) {
	for _, protocol := range protocols {
		t.Run(protocol.String(), func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				flows := func() []conntrack.Flow { return r.fake.flowsOf(protocol) }
				r.fake.addFlowsOf(protocol, steeredTo(podA), steeredTo(podC))
				r.startWith(put(svc("web", webIP, over(protocol), externalIP(publicIP), externalLocal, drainFor(time.Minute))),
					endpoints("web", ready(podA), here(ready(podB)), ready(podC)))
				expect(t, "flows to endpoints on other nodes", flows(), []conntrack.Flow{steeredTo(podA), steeredTo(podC)})

				// IPVS counts no connection, since it sees none of their packets.
				r.apply(endpoints("web", forZone("west", ready(podA)), here(forZone("east", ready(podB))), forZone("east", ready(podC))))
				r.wait(59 * time.Second)
				expect(t, "flows before the deadline", len(flows()), 2)
				r.wait(2 * time.Second)
				expect(t, "flows after it", flows(), []conntrack.Flow{steeredTo(podC)})

				r.apply(remove("web"))
				expect(t, "flows of a deleted Service", flows(), nil)
			})
		})
	}
}

func TestFlowsThatBeganWithoutTheRulesAreSwept(t *testing.T) {
	for name, flush := range map[string]func(*rig){
		"rules": func(r *rig) { r.flushFirewall() },
		"sets": func(r *rig) {
			for _, m := range r.dump().entries {
				r.tap.inner.Sets.Apply([]ipset.Op{{Set: m.Set.Set(), Entry: m.Entry, Delete: true}})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				lost := flowsTo(podA)[1]
				masqueraded := flowsTo(podA)[2]
				answered := flowsTo(podA)[0]
				masqueraded.SNAT = true
				answered.Replied = true
				r.startWith(put(dns), endpoints("dns", ready(podA)))
				flush(r)
				r.fake.addFlows(lost, masqueraded, answered)
				r.wait(syncPeriod + time.Second)
				expect(t, "flows", r.fake.udpFlows(), []conntrack.Flow{masqueraded, answered})
			})
		})
	}
}
