package proxier

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/direct"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

func directReturn(s *cluster.Service) { s.Balancing.Direct = true }

func directWeb() change   { return put(svc("web", webIP, loadBalancer(publicIP), directReturn)) }
func ordinaryWeb() change { return put(svc("web", webIP, loadBalancer(publicIP))) }

func remote(addrs ...string) change {
	var all []cluster.Endpoint
	for _, addr := range addrs {
		e := ready(addr)
		e.Node = otherNode
		all = append(all, e)
	}
	return endpoints("web", all...)
}

// hashed returns what mh would build its table from.
func (f *fake) hashed(key ipvs.Key) (addrs []string) {
	for _, server := range must(fakeIPVS{f}.RealServers(key)) {
		f.change(func() {
			if f.virtuals[key].reals[server.Addr].lastWeight > 0 {
				addrs = append(addrs, server.Addr.Addr().String())
			}
		})
	}
	return addrs
}

func (r *rig) hasTunnel() bool {
	rules, _ := extensionIn[direct.Rules](r.fake.installedRules())
	device := must(r.tunnels.Device(false).Intact())
	expect(r.t, "the tunnel's rules, beside its device", rules.IPv4.On, device)
	return device
}

func TestTheHashTableDependsOnlyOnTheChosenEndpoints(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		var many []string
		for i := range 3 * recreationsPerSync {
			many = append(many, fmt.Sprint("10.244.9.", 1+i))
		}
		r.fake.setConnections(podB, 1, 0)
		r.startWith(directWeb(), remote(append(many, podB)...))
		r.apply(remote(append(many, podA)...))
		want := append([]string{podA}, many...)
		slices.Reverse(want)
		expect(t, "the table's real servers", r.fake.hashed(tcp(publicIP)), want)
		if !slices.ContainsFunc(r.dump().reals[tcp(publicIP)], func(s ipvs.RealServer) bool { return s.Addr.Addr() == ip(podB) }) {
			t.Error("the real server that drains is gone")
		}

		r.apply(remote(many...))
		r.fake.endConnections()
		r.wait(time.Minute)
		r.stop()
		r.startWith()
		r.stop()
		r.start()
		r.expectWrites()
	})
}

func TestNoDeletionStartsAWalkWhileRealServersMayBeCreatedAnew(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(ordinaryWeb(), remote(podA))
		// This deletes a real server of the ClusterIP too, which is never direct.
		deletionsStartWalks := func(when string, want bool) {
			r.apply(remote(podA, podB))
			r.apply(remote(podA))
			writes := r.calls(writeCall)
			r.wait(time.Minute)
			deletions := slices.DeleteFunc(append(writes, r.calls(writeCall)...), func(write string) bool { return !strings.Contains(write, "delete real server") })
			if len(deletions) < 2 || slices.ContainsFunc(deletions, func(write string) bool { return strings.HasPrefix(write, withoutWalk) == want }) {
				t.Errorf("%s: want walks = %t, and the deletions are %q", when, want, deletions)
			}
		}
		deletionsStartWalks("with no direct Service", true)
		r.apply(directWeb())
		deletionsStartWalks("with a direct Service", false)
		r.apply(ordinaryWeb())
		deletionsStartWalks("once it is ordinary again", true)
	})
}

func TestMasqueradingOutlastsTranslationToOtherNodes(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(ordinaryWeb(), remote(podA))
		for _, step := range []struct {
			change      change
			first, then string
		}{{directWeb(), "update real server", "KUBE-LOAD-BALANCER-LOCAL"}, {ordinaryWeb(), "KUBE-LOAD-BALANCER-LOCAL", "update real server"}} {
			r.apply(step.change)
			writes := r.calls(writeCall)
			at := func(text string) int {
				return slices.IndexFunc(writes, func(write string) bool { return strings.Contains(write, text) })
			}
			if at(step.first) < 0 || at(step.first) > at(step.then) {
				t.Errorf("want %q before %q in %q", step.first, step.then, writes)
			}
		}
	})
}

func TestATunnelLastsAsLongAsItsConnections(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.config.DirectForwarding = config.DirectGUE
		r.startWith(ordinaryWeb(), remote(podA))
		expect(t, "a tunnel before any Service asks", r.hasTunnel(), false)
		r.apply(directWeb())
		r.fake.change(func() { r.fake.tunnelInUse = true })
		r.apply(ordinaryWeb())
		r.stop()
		r.start()
		r.wait(syncPeriod + time.Second)
		expect(t, "a tunnel while it is in use", r.hasTunnel(), true)
		expect(t, "what its connections wrap packets in", r.dump().reals[tcp(publicIP)][0].Encapsulation, ipvs.GUE)

		r.fake.change(func() { r.fake.tunnelInUse = false })
		r.wait(syncPeriod)
		expect(t, "a tunnel once it is idle", r.hasTunnel(), false)
	})
}

func TestOtherNodesMayGoOnSendingForAWhile(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		pod := ready(podA)
		pod.Node = thisNode
		r.fake.tunnelInUse = true
		r.startWith(directWeb(), endpoints("web", pod))
		delivers := func() bool {
			return slices.ContainsFunc(r.dump().elements, func(e netfilter.Element) bool { return e.Set == direct.DeliverTo })
		}
		r.apply(ordinaryWeb())
		r.wait(direct.DeliveryGrace - time.Second)
		expect(t, "it delivers at first", delivers(), true)
		r.wait(longestRetryWait + 2*time.Second)
		expect(t, "it delivers in the end", delivers(), false)
	})
}

func TestNodesMaySendUntilTheyAreListedAgain(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.peers.Sources = ips(peerIP)
		r.startWith(directWeb(), remote(podA))
		r.stop()
		maySend := func() bool {
			return slices.Contains(r.dump().elements, netfilter.AddressElement(direct.Nodes, ip(peerIP)))
		}
		r.startWith(putPeers(cluster.Peers{}))
		expect(t, "the Node may send before the list", maySend(), true)
		r.apply(putPeers(cluster.Peers{Known: true, Addrs: map[netip.Addr]struct{}{}}))
		r.wait(longestRetryWait)
		expect(t, "the Node may send once it is gone", maySend(), false)
	})
}

func TestANodeWithoutTheModuleSaysSoAndTriesAgain(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		var events []string
		r.options.Events = func(p metrics.Problem) { events = append(events, fmt.Sprint(p.Reason, ": ", p.Message)) }
		r.fake.tunnelFault = errors.New("the kernel lacks the module ipip")
		r.startWith(directWeb(), remote(podA))
		r.wait(syncPeriod + time.Second)
		expect(t, "forwarding", r.dump().reals[tcp(publicIP)][0].Forwarding, ipvs.Masquerade)
		expect(t, "a tunnel", r.hasTunnel(), false)

		r.fake.change(func() { r.fake.tunnelFault = nil })
		r.wait(syncPeriod)
		expect(t, "forwarding once the module is there", r.dump().reals[tcp(publicIP)][0].Forwarding, ipvs.Tunnel)
		r.stop()
		expect(t, "Events", events, []string{"DirectForwardingUnavailable: forwarding is not direct: the kernel lacks the module ipip"})
	})
}
