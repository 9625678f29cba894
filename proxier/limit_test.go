package proxier

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// madeUp returns addresses in 10.<block>.0.0/16.
func madeUp(block byte, count int) []netip.Addr {
	addrs := make([]netip.Addr, count)
	for i := range addrs {
		addrs[i] = netip.AddrFrom4([4]byte{10, block, byte((i + 1) >> 8), byte(i + 1)})
	}
	return addrs
}

// morePorts adds the ports from 1000 up. They have no name, as port 80 has none, and so have its endpoints.
func morePorts(count int) option {
	return func(s *cluster.Service) {
		for i := range count {
			s.Ports = append(s.Ports, cluster.ServicePort{Port: uint16(1000 + i), Protocol: ipvs.TCP})
		}
	}
}

func moreExternalIPs(count int) option {
	return func(s *cluster.Service) { s.ExternalIPs = append(s.ExternalIPs, madeUp(1, count)...) }
}

func moreRanges(count int) option {
	return func(s *cluster.Service) {
		for _, addr := range madeUp(2, count) {
			s.SourceRanges = append(s.SourceRanges, netip.PrefixFrom(addr, 32))
		}
	}
}

func manyEndpoints(service string, count int, more ...cluster.Endpoint) change {
	for _, addr := range madeUp(3, count) {
		more = append(more, ready(addr.String()))
	}
	return endpoints(service, more...)
}

func TestANewServicePastTheLimitGetsOnlyAnEvent(t *testing.T) {
	for name, changes := range map[string][]change{
		"addresses": {put(svc("huge", apiIP, morePorts(250), moreExternalIPs(250)))},
		"ranges":    {put(svc("huge", apiIP, morePorts(100), loadBalancer(publicIP), moreRanges(1000)))},
		"endpoints": {put(svc("huge", apiIP, morePorts(100))), manyEndpoints("huge", 2500)},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				told := r.observe()
				r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
				r.apply(changes...)
				expect(t, "writes", len(r.calls(writeCall)), 0)
				expect(t, "Events", told.read().problems, []metrics.Reason{metrics.TooLarge})
			})
		})
	}
}

func TestAServiceThatOutgrowsTheLimitKeepsItsLastGoodState(t *testing.T) {
	const office = "198.51.100.0/24"
	web := func(options ...option) change {
		return put(svc("web", webIP, append([]option{nodePort(30080), loadBalancer(publicIP, office), morePorts(9)}, options...)...))
	}
	otherPorts := func(s *cluster.Service) {
		s.Ports = slices.DeleteFunc(s.Ports, func(p cluster.ServicePort) bool { return p.Port == 1000 })
	}
	for name, grow := range map[string]change{
		"addresses":                  web(moreExternalIPs(6000)),
		"addresses, and other ports": web(moreExternalIPs(6000), otherPorts),
		"ranges":                     web(moreRanges(11_000)),
		"endpoints":                  manyEndpoints("web", 13_000, ready(podA)),
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.startWith(web(), endpoints("web", ready(podA)))
				r.apply(grow)
				expect(t, "writes", len(r.calls(writeCall)), 0)
				r.stop()
				r.start()
				expect(t, "writes of a restart", len(r.calls(writeCall)), 0)

				r.apply(web(), endpoints("web", ready(podB)))
				r.wait(longestPollWait)
				r.expectAsFresh()
			})
		})
	}
}

func TestTheLastGoodStateHasNoPortOfAServiceThatSharesItsClusterIP(t *testing.T) {
	onPort81 := func(s *cluster.Service) { s.Ports[0].Port = 81 }
	for name, options := range map[string][]option{
		"external IP":       {externalIP(webIP)},
		"local external IP": {externalIP(webIP), externalLocal},
		"load-balancer IP":  {loadBalancer(webIP)},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(_ *testing.T, r *rig) {
				r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)),
					put(svc("api", apiIP, append(options, onPort81)...)), endpoints("api", here(ready(podB))))
				r.apply(put(svc("web", webIP, morePorts(250), moreExternalIPs(250))))
				r.stop()
				r.start()
				r.expectWrites()
			})
		})
	}
}

func TestTheLastGoodStateFollowsEndpointsThatFit(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
		r.apply(put(svc("web", webIP, morePorts(250), moreExternalIPs(250))), endpoints("web", ready(podA), ready(podB)))
		r.expectWrites("create real server 10.244.0.2:8080 of TCP 10.96.0.1:80 (weight 1)")
	})
}

func TestTheLastGoodStateAdmitsNoClientThatTheNewRangesShutOut(t *testing.T) {
	const office, home = "198.51.100.0/24", "192.0.2.0/24"
	for name, tc := range map[string]struct{ before, after, admitted []string }{
		"it was open":        {nil, []string{office}, nil},
		"a range was struck": {[]string{office, home}, []string{office}, []string{office}},
		"a range has grown":  {[]string{office}, []string{"198.51.0.0/16"}, []string{office}},
		"a range has shrunk": {[]string{office}, []string{"198.51.100.0/25"}, nil},
	} {
		for _, whileDown := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", while down: ", whileDown), func(t *testing.T) {
				onFake(t, func(t *testing.T, r *rig) {
					r.startWith(put(svc("web", webIP, loadBalancer(publicIP, tc.before...))), endpoints("web", ready(podA)))
					if huge := put(svc("web", webIP, loadBalancer(publicIP, tc.after...), morePorts(100), moreRanges(1000))); whileDown {
						r.stop()
						r.startWith(huge)
					} else {
						r.apply(huge)
					}
					var admitted []string
					for _, line := range r.dump().lines() {
						if prefix, found := strings.CutPrefix(line, "KUBE-LOAD-BALANCER-SOURCE-CIDR 203.0.113.1,tcp:80,"); found {
							admitted = append(admitted, prefix)
						}
					}
					expect(t, "admitted", admitted, tc.admitted)
					expect(t, "guarded", slices.Contains(r.dump().entries, guardOf(tcp(publicIP))), true)
					r.expectWeights(tcp(publicIP), weights{podA: 1})
				})
			})
		}
	}
}

func TestOtherServicesGoAheadOfALargeOnesWrites(t *testing.T) {
	for name, large := range map[string][]change{
		"many ports":     {put(svc("large", apiIP, morePorts(39))), manyEndpoints("large", 200)},
		"many endpoints": {put(svc("large", apiIP)), manyEndpoints("large", 8000)},
	} {
		for _, atStart := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", at start: ", atStart), func(t *testing.T) {
				onFake(t, func(t *testing.T, r *rig) {
					r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
					created := 0
					createdBeforeTheChange := 0
					r.tap.setAfterWrite(func(write string) {
						switch {
						case strings.HasPrefix(write, "create real server "+podB):
							createdBeforeTheChange = created
						case strings.HasPrefix(write, "create real server"):
							created++
							if created == 1 {
								r.store.SetSlice(slice("web", ready(podA), ready(podB)))
							}
						}
					})
					if atStart {
						r.stop()
						r.startWith(large...)
					} else {
						r.apply(large...)
					}
					expect(t, "real servers of the large Service", created, 8000)
					if createdBeforeTheChange == 0 || createdBeforeTheChange > 1500 {
						t.Errorf("the change waited for %d writes", createdBeforeTheChange)
					}
					r.tap.take()
					r.stop()
					r.startWith(endpoints("web", ready(podA), ready(podB)))
					expect(t, "real servers after a restart", created, 8000)
				})
			})
		}
	}
}

func TestARestartDoesNotTakeAnothersAddressesForTheLastGoodState(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("api", apiIP, moreExternalIPs(250))), put(svc("web", webIP, morePorts(250))))
		r.apply(put(svc("web", webIP, morePorts(250), moreExternalIPs(250))))
		r.stop()
		r.start()
		expect(t, "writes", len(r.calls(writeCall)), 0)
	})
}

func TestTheLastGoodStateGivesBackWhatIsNoLongerAllocatedToIt(t *testing.T) {
	const ipv6 = "fd00:96::1"
	allocated := func(s *cluster.Service) {
		s.ClusterIPs = append(s.ClusterIPs, ip(ipv6))
		s.HealthCheckPort = 31001
	}
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP, created(1), externalLocal, allocated)))
		r.apply(put(svc("web", webIP, created(1), morePorts(250), moreExternalIPs(250))))
		r.apply(put(svc("api", apiIP, created(2), externalLocal, allocated)), endpoints("api", ready("fd00:244::1")))
		r.expectWeights(tcp(ipv6), weights{"fd00:244::1": 1})
		expect(t, "the health check's Service", r.host.published()[31001].Name, "api")
	})
}

func TestALargeServicesFailingWritesBackOff(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.start()
		tries := 0
		r.tap.setFault(func(text string) fault {
			if strings.HasPrefix(text, "create virtual server") && tries < 10 {
				tries++
				return refused
			}
			return noFault
		})
		r.apply(put(svc("large", apiIP)), manyEndpoints("large", objectsPerSync+100))
		expect(t, "tries at once", tries, 1)
	})
}

func TestAHealthCheckFollowsALargeServiceThatKeepsChanging(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		web := svc("web", webIP, morePorts(9), externalIP(publicIP), externalLocal, func(s *cluster.Service) { s.HealthCheckPort = 31001 })
		r.startWith(put(web), manyEndpoints("web", 200, here(ready(podA))))
		expect(t, "local endpoints", r.host.published()[31001].LocalEndpoints, 1)
		var published []int
		r.tap.setAfterWrite(func(string) {
			published = append(published, r.host.published()[31001].LocalEndpoints)
			if len(published) < 50 {
				r.store.SetSlice(slice("web", append(slices.Clone(r.slices[named("web-1")].Endpoints), ready(fmt.Sprint("10.244.9.", len(published))))...))
			}
		})
		r.apply(manyEndpoints("web", 200))
		expect(t, "local endpoints, after 50 writes", published[50], 0)
	})
}

func TestALargeServiceDoesNotDelayOneWhoseAddressItNames(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
		writes := 0
		before := 0
		r.tap.setAfterWrite(func(write string) {
			writes++
			if writes == 1 {
				r.store.SetSlice(slice("web", ready(podA), ready(podB)))
			} else if strings.HasPrefix(write, "create real server "+podB) {
				before = writes
			}
		})
		r.apply(put(svc("large", apiIP, externalIP(webIP), morePorts(19), func(s *cluster.Service) { slices.Reverse(s.Ports) })), manyEndpoints("large", 200))
		if before == 0 || before > 1500 {
			t.Errorf("the change waited for %d of %d writes", before, writes)
		}
	})
}
