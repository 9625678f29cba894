package proxier

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// recorder keeps what the proxier tells of its work.
type recorder struct {
	metrics.Observer // only features call the methods that recorder lacks

	mu sync.Mutex
	told
}

type told struct {
	first, last       metrics.Sync
	repairs, failures [metrics.Parts]int
	problems          []metrics.Reason
	assigned          []string
}

func (o *recorder) with(f func())                 { o.mu.Lock(); defer o.mu.Unlock(); f() }
func (o *recorder) Swept(time.Duration, int, int) {}
func (o *recorder) Detected(int, bool)            {}
func (o *recorder) Synced(s metrics.Sync) {
	o.with(func() {
		o.last = s
		if s.First {
			o.first = s
		}
	})
}

func (o *recorder) Repaired(part metrics.Part, n int) {
	o.with(func() { o.repairs[part] += n })
}

func (o *recorder) Failed(part metrics.Part) { o.with(func() { o.failures[part]++ }) }

func (o *recorder) Assigned(key ipvs.Key, port metrics.ServicePort) {
	o.with(func() { o.assigned = append(o.assigned, fmt.Sprint(key, " ", port.Service, ":", port.Port)) })
}

func (o *recorder) Exported(key ipvs.Key, claim plan.Claim) {
	o.with(func() { o.assigned = append(o.assigned, fmt.Sprint(key, " exported ", claim.Frontend != nil)) })
}

func (o *recorder) read() (so told) {
	o.with(func() { so = o.told })
	return so
}

func (r *rig) observe() *recorder {
	o := &recorder{}
	r.options.Observer = o
	r.options.Events = func(p metrics.Problem) { o.with(func() { o.problems = append(o.problems, p.Reason) }) }
	return o
}

func TestTheCountsFollowTheState(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		o := r.observe()
		r.fake.setConnections(podA, 1, 0)
		r.startWith(put(svc("web", webIP, externalIP(publicIP))), endpoints("web", ready(podA)))
		expect(t, "writes", o.read().first.Writes, [metrics.Parts]int{metrics.Rules: 1, metrics.Sets: 4, metrics.Addresses: 2, metrics.IPVS: 4})

		r.apply(put(svc("web", webIP, externalIP(publicIP), externalLocal, internalLocal)))
		expect(t, "servers and drains", []int{o.read().last.VirtualServers, o.read().last.DrainingRealServers}, []int{2, 2})
		expect(t, "without local endpoints", o.read().last.IPv4, plan.NoLocalEndpoints{Internal: 1, External: 1})

		r.apply(remove("web"))
		expect(t, "servers and drains", []int{o.read().last.VirtualServers, o.read().last.DrainingRealServers}, []int{0, 0})
		expect(t, "without local endpoints", o.read().last.IPv4, plan.NoLocalEndpoints{})
	})
}

func TestOnlyALastingFailureBecomesAnEvent(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		o := r.observe()
		r.tap.setFault(failing("create real server", refused))
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
		r.wait(time.Second)
		expect(t, "events", o.read().problems, nil)
		expect(t, "failures", o.read().last.Failures[metrics.IPVS], 1)
		r.wait(2 * longestRetryWait)
		expect(t, "events", slices.Compact(slices.Clone(o.read().problems)), []metrics.Reason{metrics.WriteFailed})
	})
}

func TestTheObserverLearnsWhoseAVirtualServerIs(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		told := r.observe()
		r.startWith(put(svc("web", webIP, nodePort(30080))))
		r.apply(endpoints("web", ready(podA)))
		r.apply(remove("web"))
		expect(t, "assignments", told.read().assigned, []string{
			"TCP 10.96.0.1:80 default/web:80", "TCP 192.168.0.1:30080 default/web:80", "TCP 10.96.0.1:80 /:0", "TCP 192.168.0.1:30080 /:0",
		})
	})
}

func TestTheObserverFollowsServicesThatAskForMetricsOfEndpoints(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		told := r.observe()
		r.startWith(put(svc("web", webIP, func(s *cluster.Service) { s.Balancing.EndpointMetrics = true })))
		r.apply(endpoints("web", ready(podA)))
		r.apply(put(svc("web", webIP)))
		r.apply(endpoints("web", ready(podB)))
		expect(t, "calls", told.read().assigned[1:], []string{"TCP 10.96.0.1:80 exported true", "TCP 10.96.0.1:80 exported true", "TCP 10.96.0.1:80 exported false"})
	})
}

func TestFailuresOfTheAuditCountForTheirPart(t *testing.T) {
	for call, want := range map[string][metrics.Parts]int{
		"ensure settings": {metrics.Settings: 1}, "read virtual servers": {metrics.IPVS: 1}, "read addresses": {metrics.Addresses: 1},
	} {
		onFake(t, func(t *testing.T, r *rig) {
			told := r.observe()
			r.startWith(put(svc("web", webIP)))
			r.tap.setFault(failing(call, refused))
			r.wait(syncPeriod + time.Second)
			expect(t, "failures of "+call, told.read().failures, want)
		})
	}
}

func TestAFailureOfTheDeviceIsNotOneOfNFTables(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		told := r.observe()
		r.startWith(put(svc("web", webIP)))
		r.tap.setFault(failing("ensure device", refused))
		r.wait(syncPeriod + time.Second)
		expect(t, "failures", told.read().last.Failures, [metrics.Parts]int{metrics.Addresses: 1})
	})
}

func TestEveryLastingFailureRaisesAnEvent(t *testing.T) {
	both := []metrics.Reason{metrics.NodeWriteFailed, metrics.WriteFailed}
	for call, want := range map[string][]metrics.Reason{
		"add 10.96.0.1,tcp:80 to ipset": both,
		"bind " + webIP:                 both,
		"add element refused":           both,
		"unbind " + apiIP:               {metrics.NodeWriteFailed},
		"install rules":                 {metrics.NodeWriteFailed},
	} {
		t.Run(call, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				told := r.observe()
				r.startWith(put(svc("api", apiIP)))
				r.tap.setFault(failing(call, refused))
				node := &cluster.Node{PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.9.0/24")}} // which the rules depend on
				r.apply(putNode(node), remove("api"), put(svc("web", webIP)))
				r.wait(3 * longestRetryWait)
				expect(t, "Events", slices.Compact(slices.Sorted(slices.Values(told.read().problems))), want)
			})
		})
	}
}

func TestAFamilyWithoutSourceRangesRaisesOneEvent(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		var reasons []metrics.Reason
		r.options.Events = func(p metrics.Problem) { reasons = append(reasons, p.Reason) }
		r.startWith(put(svc("web", webIP, loadBalancer(publicIP, "2001:db8::/32"))))
		r.apply(endpoints("web", ready(podA)))
		r.stop()
		expect(t, "Events", reasons, []metrics.Reason{metrics.FamilyUnguarded})
	})
}
