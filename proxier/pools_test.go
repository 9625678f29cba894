package proxier

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

var mediaPorts = portRange(ipvs.UDP, 10000, 19999)

func withRanges(ranges ...cluster.PortRange) option {
	return func(s *cluster.Service) { s.Balancing.PortRanges = ranges }
}

func withCanary(s *cluster.Service) {
	s.Balancing.Weights = []cluster.WeightRule{{Subject: cluster.ServiceName, Pattern: "canary", Share: 1000}}
}

func withAffinity(s *cluster.Service) { s.AffinitySeconds = 60 }

func (r *rig) pools() (pools []ipvs.Key) {
	for _, virtual := range r.dump().virtuals {
		if virtual.Key.Fwmark != 0 {
			pools = append(pools, virtual.Key)
		}
	}
	return pools
}

func TestARangeCostsAtMostTwiceTheWritesOfOnePort(t *testing.T) {
	writesOfAChange := func(options ...option) (writes int) {
		onFake(t, func(_ *testing.T, r *rig) {
			r.startWith(put(svc("web", webIP, append(options, over(ipvs.UDP), externalIP(publicIP))...)), endpoints("web", ready(podA), ready(podB)))
			r.apply(endpoints("web", ready(podA), here(ready(podC))))
			writes = len(r.calls(writeCall))
		})
		return writes
	}
	onePort := writesOfAChange()
	withRange := writesOfAChange(withRanges(mediaPorts))
	if withRange <= onePort || withRange > 2*onePort {
		t.Errorf("%d writes for a port and a range, against %d for the port alone", withRange, onePort)
	}
}

func TestANeighboursFwmarkServiceIsNeverTouched(t *testing.T) {
	web := []change{put(svc("web", webIP, withRanges(mediaPorts))), endpoints("web", ready(podA))}
	var ours ipvs.Key
	onFake(t, func(_ *testing.T, r *rig) {
		r.startWith(web...)
		ours = r.pools()[0]
	})
	for name, theirs := range map[string]ipvs.Key{"with a small mark": ipvs.MarkKey(7, false), "with the mark that we would pick": ours} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.tamper(ipvs.Op{Verb: ipvs.CreateVirtual, Key: theirs, Settings: ipvs.Settings{Scheduler: "lc"}},
					ipvs.Op{Verb: ipvs.CreateReal, Key: theirs, Real: netip.AddrPortFrom(ip(podC), 0), Weight: 5})
				r.apply(web...)
				r.start()
				expect(t, "fwmark services", len(r.pools()), 2)
				r.wait(2 * syncPeriod)
				r.stop()
				r.start()
				r.apply(remove("web"))
				r.wait(2 * syncPeriod)
				expect(t, "fwmark services", r.pools(), []ipvs.Key{theirs})
				expect(t, "writes to the neighbour's", slices.DeleteFunc(r.calls(writeCall), func(w string) bool { return !strings.Contains(w, theirs.String()) }), nil)
			})
		})
	}
}

func TestStaleUDPFlowsOfARangeAreSwept(t *testing.T) {
	flow := func(port uint16, backend string) conntrack.Flow {
		return conntrack.Flow{Destination: netip.AddrPortFrom(ip(webIP), port), Backend: netip.AddrPortFrom(ip(backend), port), Replied: true}
	}
	lowA := flow(10000, podA)
	highA := flow(19999, podA)
	lowB := flow(10001, podB)
	highB := flow(15000, podB)
	beside := flow(20000, podA)
	apply := func(c change) func(*rig) { return func(r *rig) { r.apply(c) } }
	whileDown := func(c change) func(*rig) { return func(r *rig) { r.stop(); r.startWith(c) } }
	for name, tc := range map[string]struct {
		event func(*rig)
		kept  []conntrack.Flow
	}{
		"when their endpoint goes":          {apply(endpoints("web", ready(podB))), []conntrack.Flow{lowB, highB}},
		"when it goes during a restart":     {whileDown(endpoints("web", ready(podB))), []conntrack.Flow{lowB, highB}},
		"but not while it terminates":       {apply(endpoints("web", terminating(podA), ready(podB))), []conntrack.Flow{lowA, highA, lowB, highB}},
		"when the range loses its top":      {apply(put(svc("web", webIP, withRanges(portRange(ipvs.UDP, 10000, 10001))))), []conntrack.Flow{lowA, lowB}},
		"when the range loses its low port": {apply(put(svc("web", webIP, withRanges(portRange(ipvs.UDP, 10001, 19999))))), []conntrack.Flow{highA, lowB, highB}},
		"when the annotation goes":          {apply(put(svc("web", webIP))), nil},
		"when their Service goes":           {apply(remove("web")), nil},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.startWith(put(svc("web", webIP, withRanges(mediaPorts))), endpoints("web", ready(podA), ready(podB)))
				r.fake.addFlows(lowA, highA, lowB, highB, beside)
				tc.event(r)
				r.wait(longestPollWait)
				expect(t, "flows", r.fake.udpFlows(), append(tc.kept, beside))
			})
		})
	}
}

// pooledServices has the options for each kind of Service with pools.
var pooledServices = map[string][]option{
	"a range":               {withRanges(mediaPorts, portRange(ipvs.UDP, 25000, 25000))},
	"a range over its port": {withRanges(portRange(ipvs.TCP, 70, 90))},
	"a range with affinity": {withRanges(mediaPorts), withAffinity},
	"a share":               {withCanary},
	"a range with a share":  {withRanges(mediaPorts), withCanary},
}

func TestARestartWithPoolsWritesNothing(t *testing.T) {
	for name, options := range pooledServices {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(_ *testing.T, r *rig) {
				web := svc("web", webIP, append([]option{externalIP(publicIP), externalLocal}, options...)...)
				r.startWith(put(web), endpoints("web", here(ready(podA)), ready(podB)), endpoints("canary", ready(podB)))
				r.stop()
				r.start()
				r.wait(2 * syncPeriod)
				r.expectWrites()
			})
		})
	}
}

func TestAServiceWithPoolsThatOutgrowsTheLimitKeepsThem(t *testing.T) {
	for name, options := range pooledServices {
		web := func(more ...option) change {
			return put(svc("web", webIP, slices.Concat([]option{externalIP(publicIP), morePorts(9)}, options, more)...))
		}
		moreRanges := func(s *cluster.Service) {
			s.Balancing.PortRanges = append(slices.Clone(s.Balancing.PortRanges), portRange(ipvs.UDP, 40000, 40010))
		}
		t.Run(name, func(t *testing.T) {
			onFake(t, func(_ *testing.T, r *rig) {
				r.startWith(web(), endpoints("web", ready(podA), ready(podB)), endpoints("canary", ready(podB)))
				r.apply(web(moreExternalIPs(6000), moreRanges))
				r.expectWrites()
				r.stop()
				r.start()
				r.expectWrites()
			})
		})
	}
}

func TestANewServicePastTheLimitGetsNoRangeAfterARestart(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP, withRanges(mediaPorts), morePorts(250), moreExternalIPs(250))), endpoints("web", ready(podA)))
		expect(t, "virtual servers", len(r.dump().virtuals), 0)
	})
}

func TestAServicePastTheLimitKeepsItsCanaryAndLeavesOthersTheirPorts(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		api := svc("api", apiIP, over(ipvs.UDP), externalIP(publicIP), func(s *cluster.Service) { s.Ports[0].Port = 15000 })
		r.startWith(put(api), put(svc("web", webIP, externalIP(publicIP), withRanges(mediaPorts), withCanary)),
			endpoints("web", ready(podA), ready(podB)), endpoints("canary", ready(podB)))
		r.apply(put(svc("web", webIP, externalIP(publicIP), morePorts(250), moreExternalIPs(250))))
		(&history{rig: r}).checkRanges()
		expect(t, "pools of port 80", len(chosenPools(r.dump().elements, tcp(webIP))), 2)
	})
}

func TestAFrontendKeepsItsPoolsWhileTheNewOnesCannotBeWritten(t *testing.T) {
	for _, write := range []string{"create virtual server FWM", "create real server", "add element choose-pool"} {
		t.Run(write, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.startWith(put(svc("web", webIP, withRanges(mediaPorts))), endpoints("web", ready(podA)))
				frontend := []ipvs.Key{keyOf(ip(webIP), mediaPorts.First, ipvs.UDP)}
				r.tap.setAfterWrite(func(write string) { checkChoices(t, r.tap.inner, frontend, write) })
				r.tap.setFault(failing(write, refused))
				r.apply(put(svc("web", webIP, withRanges(mediaPorts), func(s *cluster.Service) { s.Balancing.Scheduler = "lc" })))
				r.wait(longestRetryWait)
				r.tap.setFault(nil)
				r.wait(longestRetryWait + longestPollWait)
				r.expectAsFresh()
			})
		})
	}
}

func TestRemovingTheRangesKeepsTheConnectionsOfAPortWithAffinity(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP, withAffinity, withRanges(mediaPorts))), endpoints("web", ready(podA)))
		pool := r.pools()[0]
		r.fake.setConnections(podA, 1, 0)
		r.apply(put(svc("web", webIP, withAffinity)))
		r.wait(syncPeriod)
		r.expectWeights(pool, weights{podA: 0})
		r.fake.endConnections()
		r.wait(2 * longestPollWait)
		expect(t, "pools", r.pools(), nil)
	})
}
