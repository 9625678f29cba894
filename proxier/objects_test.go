package proxier

import (
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

func TestSetEntries(t *testing.T) {
	const lb, boundLB = "KUBE-LOAD-BALANCER 203.0.113.1,tcp:80", "KUBE-IPVS-IPS 203.0.113.1"
	const guard = "KUBE-LOAD-BALANCER-FW 203.0.113.1,tcp:80"
	marker := func(addr, port string) string { return "KUBE-LOOP-BACK " + addr + "," + port + "," + addr } // of a verdict or a guard
	guardMarker := marker("203.0.113.1", "tcp:80")
	type edits = []option
	external := func(addrs ...string) option { return func(s *cluster.Service) { s.ExternalIPs = ips(addrs...) } }
	const local = "serving local endpoints can hairpin"
	for name, test := range map[string]struct {
		edits edits
		want  []string // besides the ClusterIP's two
	}{
		local: {
			nil,
			[]string{"KUBE-LOOP-BACK 10.0.1.1,tcp:8080,10.0.1.1"},
		},
		"external IP": {edits{external("203.0.113.1", "192.0.2.1", "192.0.2.2")}, []string{
			"KUBE-EXTERNAL-IP 192.0.2.1,tcp:80", "KUBE-EXTERNAL-IP 192.0.2.2,tcp:80", "KUBE-EXTERNAL-IP 203.0.113.1,tcp:80", boundLB,
		}},
		"a Local external IP is in one set": {edits{externalLocal, external("192.0.2.1")}, []string{
			"KUBE-EXTERNAL-IP-LOCAL 192.0.2.1,tcp:80", marker("192.0.2.1", "tcp:80"),
		}},
		"a Local load balancer is in two": {
			edits{externalLocal, loadBalancer("203.0.113.1"), func(s *cluster.Service) { s.HealthCheckPort = 31000 }},
			[]string{"KUBE-HEALTH-CHECK-NODE-PORT 31000", boundLB, lb, "KUBE-LOAD-BALANCER-LOCAL 203.0.113.1,tcp:80", marker("203.0.113.1", "tcp:80")},
		},
		"TCP NodePort":       {edits{nodePort(30080)}, []string{"KUBE-NODE-PORT-TCP 30080"}},
		"Local UDP NodePort": {edits{nodePort(30080), externalLocal, over(ipvs.UDP)}, []string{"KUBE-NODE-PORT-LOCAL-UDP 30080", "KUBE-NODE-PORT-UDP 30080", marker("192.0.2.1", "udp:30080")}},
		"SCTP NodePort":      {edits{nodePort(30080), over(ipvs.SCTP)}, []string{"KUBE-NODE-PORT-SCTP-HASH 192.0.2.1,sctp:30080"}},
		"source ranges guard only the load balancer": {
			edits{loadBalancer("203.0.113.1", "198.51.100.0/24"), external("192.0.2.1")},
			[]string{"KUBE-EXTERNAL-IP 192.0.2.1,tcp:80", boundLB, lb, guard, "KUBE-LOAD-BALANCER-SOURCE-CIDR 203.0.113.1,tcp:80,198.51.100.0/24", guardMarker},
		},
		"a range with the primary address admits the node": {edits{loadBalancer("203.0.113.1", "192.0.2.0/24")}, []string{
			boundLB, lb, guard, "KUBE-LOAD-BALANCER-SOURCE-CIDR 203.0.113.1,tcp:80,192.0.2.0/24", "KUBE-LOAD-BALANCER-SOURCE-IP 203.0.113.1,tcp:80,203.0.113.1", guardMarker,
		}},
		"a range of /0 is no guard":              {edits{loadBalancer("203.0.113.1", "192.0.2.0/24", "0.0.0.0/0")}, []string{boundLB, lb}},
		"a family with no range has no guard":    {edits{loadBalancer("203.0.113.1", "2001:db8::/32")}, []string{boundLB, lb}},
		"a range that did not parse admits none": {edits{loadBalancer("203.0.113.1", cluster.NoSource4.String())}, []string{boundLB, lb, guard, guardMarker}},
	} {
		t.Run(name, func(t *testing.T) {
			all := []cluster.Endpoint{ready("10.0.2.1")}
			if name == local {
				all = append(all, here(terminating("10.0.1.1")), here(notServing("10.0.1.2")))
			}
			s := svc("web", webIP, test.edits...)
			clusterIP := entriesFor(svc("web", webIP, over(s.Ports[0].Protocol)), all[0])
			if len(clusterIP) != 2 || clusterIP[1] != "KUBE-IPVS-IPS 10.96.0.1" {
				t.Fatalf("a ClusterIP alone needs %v", clusterIP)
			}
			expect(t, "set entries", entriesFor(s, all...), slices.Sorted(slices.Values(slices.Concat(clusterIP, test.want))))
		})
	}
}

// entriesFor returns the set entries of a Service on the node 192.0.2.1, whose peer is 192.0.2.2.
func entriesFor(s *cluster.Service, all ...cluster.Endpoint) (lines []string) {
	options := plan.Options{Name: thisNode, Scheduler: "rr", DetectLocal: config.DetectLocal{Mode: config.ClusterCIDR, ClusterCIDRs: podRanges}}
	node := plan.NewNode(options, &cluster.Node{Addrs: ips("192.0.2.1")}, peers(ip("192.0.2.2")), plan.Facts{Local: ips("192.0.2.1")})
	p := plan.For(plan.Input{Service: s, Slices: []*cluster.Slice{slice("web", all...)}}, node)
	entries := HealthCheckEntries(&p)
	for i := range p.Frontends {
		entries = append(entries, SetEntries(&p.Frontends[i])...)
	}
	for _, e := range entries {
		lines = append(lines, e.Set.Set().Name+" "+e.Entry.String())
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}
