package proxier

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

const servicesToReadBack = 40

// stopWithManyServices leaves Services s0, s1… in the kernel, each with the endpoint podA. A sync can read only a few of them.
func stopWithManyServices(r *rig) {
	r.objectsPerSync = 4
	for i := range servicesToReadBack {
		name := fmt.Sprint("s", i)
		r.apply(put(svc(name, fmt.Sprint("10.96.1.", i+1))), endpoints(name, ready(podA)))
	}
	r.start()
	r.stop()
	r.tap.take()
}

func readsRealServers(text string) bool { return strings.HasPrefix(text, "read real servers") }

// readsBeforeFirstWrite counts the lists of real servers that were read before the first write.
func readsBeforeFirstWrite(t *testing.T, r *rig) (reads int) {
	t.Helper()
	for _, c := range r.tap.take() {
		if c.kind == writeCall {
			return reads
		}
		if readsRealServers(c.text) {
			reads++
		}
	}
	t.Fatal("nothing was written")
	return reads
}

func TestAChangeBeforeARestartDoesNotWaitForTheReadBack(t *testing.T) {
	replaced := slice("s7", ready(podB))
	replaced.Triggered = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for name, changed := range map[string]change{
		"another number of endpoints": endpoints("s7", ready(podA), ready(podB)),
		"an endpoint replaced":        putSlice(replaced),
		"another scheduler":           put(svc("s7", "10.96.1.8", scheduledBy("lc"))),
		"a new Service":               put(svc("web", webIP)),
		"a deleted Service":           remove("s7"),
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				stopWithManyServices(r)
				r.apply(changed)
				r.start()
				if reads := readsBeforeFirstWrite(t, r); reads > r.objectsPerSync {
					t.Errorf("the change waited for %d reads", reads)
				}
				r.wait(drainTimeout + longestPollWait)
				r.expectAsFresh()
			})
		})
	}
}

func TestAChangeDuringTheReadBackGoesFirst(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		stopWithManyServices(r)
		var read []string
		r.tap.setFault(func(text string) fault {
			if readsRealServers(text) {
				read = append(read, text)
			}
			if readsRealServers(text) && len(read) == 1 {
				unread := "s7"
				if strings.Contains(text, "10.96.1.8:") {
					unread = "s8"
				}
				endpoints(unread, ready(podB))(r)
			}
			return noFault
		})
		r.start()
		if reads := readsBeforeFirstWrite(t, r); reads > 2*r.objectsPerSync {
			t.Errorf("the change waited for %d reads", reads)
		}
	})
}

func TestTheProxyIsReadyOnlyAfterTheReadBack(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		stopWithManyServices(r)
		key := keyOf(ip("10.96.1.8"), 80, ipvs.TCP)
		r.tamper(ipvs.Op{Verb: ipvs.UpdateReal, Key: key, Real: r.dump().reals[key][0].Addr, Weight: 7})
		var readyAtRead []bool
		r.tap.setFault(func(text string) fault {
			if readsRealServers(text) {
				readyAtRead = append(readyAtRead, r.proxier.Status().Ready)
			}
			return noFault
		})
		r.start()
		r.tap.setFault(nil)
		expect(t, "ready at each read", readyAtRead, slices.Repeat([]bool{false}, servicesToReadBack))
		expect(t, "ready", r.proxier.Status().Ready, true)
		r.expectAsFresh()
	})
}

func TestAHealthCheckDoesNotFailDuringTheReadBack(t *testing.T) {
	const port = 30999
	onFake(t, func(t *testing.T, r *rig) {
		checked := func(s *cluster.Service) { s.HealthCheckPort = port }
		r.apply(put(svc("web", webIP, nodePort(30001), loadBalancer(publicIP), externalLocal, checked)), endpoints("web", here(ready(podB))))
		stopWithManyServices(r)
		var counts []int
		r.tap.setFault(func(text string) fault {
			check, published := r.host.published()[port]
			if published && readsRealServers(text) {
				counts = append(counts, check.LocalEndpoints)
			}
			return noFault
		})
		r.start()
		expect(t, "local endpoints during the reads", slices.Compact(counts), []int{1})
	})
}

func TestAnEndpointThatTerminatesAndLeavesBeforeItIsReadGetsADeadline(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		key := startBusy(r, ipvs.TCP)
		r.stop()
		var once sync.Once
		r.tap.setFault(func(text string) fault {
			if text == "read summaries" { // the first sync has taken the store's changes by now
				once.Do(func() {
					endpoints("web", terminating(podA), stable)(r)
					endpoints("web", stable)(r)
				})
			}
			return noFault
		})
		r.start()
		staysUntilIdleOrTimeout.whileBusy(r, key)
	})
}

func TestFlowsThatBeganWithoutTheRulesAreSweptAfterTheReadBack(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.apply(put(svc("web", webIP, over(ipvs.UDP))), endpoints("web", ready(podA)))
		stopWithManyServices(r)
		r.flushFirewall()
		r.fake.addFlows(flowsTo(podA)[0])
		r.start()
		r.wait(5 * time.Second)
		expect(t, "flows", r.fake.udpFlows(), nil)
	})
}
