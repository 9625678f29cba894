package explain

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

var ip, at, cidr = netip.MustParseAddr, netip.MustParseAddrPort, netip.MustParsePrefix

var clusterIP = ipvs.Key{Addr: at("10.96.0.10:80"), Protocol: ipvs.TCP}

// shop returns a LoadBalancer Service with one source range, and two ready pods on node2.
func shop() (*cluster.Service, []*cluster.Slice) {
	service := &cluster.Service{
		Name: cluster.Name{Namespace: "shop", Name: "web"}, ClusterIPs: []netip.Addr{clusterIP.Addr.Addr()},
		Ports:   []cluster.ServicePort{{Name: "http", Port: 80, NodePort: 30080, Protocol: ipvs.TCP}},
		Ingress: []cluster.Ingress{{Addr: ip("203.0.113.1")}}, SourceRanges: []netip.Prefix{cidr("198.51.100.0/24")},
	}
	return service, []*cluster.Slice{{
		Ports: []cluster.SlicePort{{Name: "http", Port: 8081, Protocol: ipvs.TCP}},
		Endpoints: []cluster.Endpoint{
			{Addr: ip("10.244.2.1"), Pod: "web-1", Node: "node2", Ready: true},
			{Addr: ip("10.244.2.2"), Pod: "web-2", Node: "node2", Ready: true},
		},
	}}
}

func onNode(service *cluster.Service, slices []*cluster.Slice, name string, addrs ...netip.Addr) Input {
	options := plan.Options{Name: name, Scheduler: "rr", DetectLocal: config.DetectLocal{Mode: config.ClusterCIDR, ClusterCIDRs: []netip.Prefix{cidr("10.244.0.0/16")}}}
	node := plan.NewNode(options, &cluster.Node{Addrs: addrs}, cluster.Peers{Known: true}, plan.Facts{Local: addrs})
	return Input{Service: service, Slices: slices, Node: node, Plan: new(plan.For(plan.Input{Service: service, Slices: slices}, node))}
}

func onNode1(service *cluster.Service, slices []*cluster.Slice) Input {
	return onNode(service, slices, "node1", ip("192.168.0.1"))
}

// wantText checks that the text of an explanation matches each pattern. A pattern that starts with "!" must not match.
func wantText(t *testing.T, e output.Explanation, patterns ...string) {
	t.Helper()
	var text strings.Builder
	Write(&text, e)
	for _, pattern := range patterns {
		bare, unwanted := strings.CutPrefix(pattern, "!")
		if regexp.MustCompile(bare).MatchString(text.String()) == unwanted {
			t.Errorf("%q fails on:\n%s", pattern, &text)
		}
	}
}

func TestSourceRangesComeBeforeForwarding(t *testing.T) {
	wantText(t, Explain(onNode1(shop())), `load-balancer IP .*\n  A connection is dropped unless .* 198.51.100.0/24.\n  From a pod or outside \(if in a source range\), a connection goes`)

	service, slices := shop()
	service.SourceRanges = []netip.Prefix{cluster.NoSource4}
	wantText(t, Explain(onNode1(service, slices)), `load-balancer IP .*\n  From a pod or outside, a connection is dropped: no source range is valid`)
}

func TestFromOneClient(t *testing.T) {
	for from, patterns := range map[string][]string{
		"pod":          {"From a pod, a connection", "!From.*outside", "!From.*this node,"},
		"node":         {"From this node, a connection is dropped", "!a pod", "!dropped unless"},
		"outside":      {`From outside \(if in a source range\)`, "!a pod"},
		"10.244.1.9":   {`From 10.244.1.9 \(a pod\), a connection goes`, `\(a pod\), a connection is dropped: .* 198.51.100.0/24`},
		"192.168.0.1":  {`\(this node\), a connection is dropped`},
		"198.51.100.7": {`allow 198.51.100.7.\n  From 198.51.100.7 \(outside\), a connection goes`, "!dropped"},
		"2001:db8::1":  {"no address in the IP family", "!From"},
	} {
		in := onNode1(shop())
		var err error
		if in.From, err = ParseFrom(from); err != nil {
			t.Fatal(err)
		}
		wantText(t, Explain(in), patterns...)
	}
}

func TestEachPortHasItsOwnSettings(t *testing.T) {
	const affinity = `.*\n(  From .*\n)+  The scheduler is rr.*\n  Session affinity .* 60 s`
	for _, ports := range [][]uint16{{21, 80}, {80, 21}} {
		service := &cluster.Service{ClusterIPs: []netip.Addr{ip("10.96.0.10")}, AffinitySeconds: 60}
		for _, port := range ports {
			service.Ports = append(service.Ports, cluster.ServicePort{Port: port, Protocol: ipvs.TCP})
		}
		wantText(t, Explain(onNode1(service, nil)), "on node node1:\n\n", "port 80:"+affinity, `port 21:\n  From .*\n  The scheduler is mh.*\n  No Endpoint`)
	}
}

func withTraffic(in Input) Input {
	in.RealServers = map[ipvs.Key][]ipvs.RealServer{
		clusterIP: {
			{Addr: at("10.244.2.1:8081"), Stats: ipvs.Stats{Connections: 6, PacketsIn: 6, PacketsOut: 6}},
			{Addr: at("10.244.2.2:8081"), Stats: ipvs.Stats{Connections: 1, PacketsIn: 4, PacketRateIn: 1}},
		},
		{Addr: at("203.0.113.1:80"), Protocol: ipvs.TCP}: {{Addr: at("10.244.2.1:8081"), Stats: ipvs.Stats{Connections: 1, PacketsIn: 1, PacketsOut: 1}}},
	}
	in.Rejections = []output.Rejection{
		{Client: ip("10.244.1.9"), Protocol: "TCP", Frontend: clusterIP.Addr, Namespace: "shop", Name: "web", Reason: "refused_by_endpoint", Packets: 7, Last: time.Now()},
		{Client: ip("10.244.1.9"), Protocol: "TCP", Frontend: at("10.96.0.11:80"), Namespace: "shop", Name: "db", Reason: "no_endpoint", Packets: 1},
	}
	return in
}

func TestWhatTheTrafficShows(t *testing.T) {
	wantText(t, Explain(withTraffic(onNode1(shop()))),
		`^The recent traffic.*\n  Connections to port 80 \(http\) .* answer with a reset. Check the Service's targetPort: .* port 8081`,
		`web-2 .* does not reply`, `web-1 .*\n +So far IPVS has sent it 7 connections with 7 packets`,
		`7 packets from 10.244.1.9 to TCP 10.96.0.10:80`, "!no_endpoint", "!no usable endpoint")
}

func TestNodesThatAgreeHaveEqualLines(t *testing.T) {
	service, slices := shop()
	busy := withTraffic(onNode(service, slices, "node3", ip("192.168.0.3"), ip("172.16.0.3")))
	busy.Period = func(*plan.Frontend, netip.AddrPort) string { return "has been warming up since noon" }
	busy.FailedWrite = &output.FailedWrite{Time: time.Now(), Error: "long ago"}
	if diff := cmp.Diff(Explain(onNode1(service, slices)).Lines, Explain(busy).Lines); diff != "" {
		t.Errorf("-node1 +node3:\n%s", diff)
	}

	service.InternalLocal = true
	if cmp.Equal(Explain(onNode1(service, slices)).Lines, Explain(onNode(service, slices, "node2", ip("192.168.0.2"))).Lines) {
		t.Error("under a Local policy, a node with endpoints has the lines of a node without")
	}
}

func TestAStaleViewDoesNotBlameTheSelector(t *testing.T) {
	service, _ := shop()
	in := onNode1(service, nil)
	wantText(t, Explain(in), "check the selector")
	in.View = output.NewFreshness(output.SourceProxy, time.Hour)
	wantText(t, Explain(in), "!selector", "stale")
}

func TestWithoutNode(t *testing.T) {
	for name, tc := range map[string]struct {
		edit     func(*cluster.Service)
		patterns []string
	}{
		"plain":       {func(*cluster.Service) {}, []string{`web-1 .* gets 50%`, "TCP NODE-IP:30080", `a node or outside \(if in a source range\)`, "could not see:\n.*settings"}},
		"not applied": {func(s *cluster.Service) { s.ClusterIPs = nil }, []string{"TCP CLUSTER-IP:80"}},
		"mistake":     {func(s *cluster.Service) { s.Problems = []string{"bad \x1b[2J"} }, []string{`Problem: bad \\u001b`}},
		"headless":    {func(s *cluster.Service) { s.Skip = cluster.SkipHeadless }, []string{"It is headless"}},
		"direct":      {func(s *cluster.Service) { s.Balancing.Direct = true }, []string{"!Problem"}},
		"external Local": {func(s *cluster.Service) { s.ExternalLocal = true }, []string{
			"From a pod or a node, a connection goes to an endpoint.\n  From outside, .* dropped if that node has no endpoint", "gets the connections of its own node",
		}},
		"internal Local": {func(s *cluster.Service) { s.InternalLocal = true }, []string{"ClusterIP .*\n.* dropped if that node has no endpoint", "gets 50%"}},
	} {
		t.Run(name, func(t *testing.T) {
			service, slices := shop()
			tc.edit(service)
			wantText(t, WithoutNode(service, slices, nil, From{}, StandIns{}), append(tc.patterns, "!this node", `!255\.255`, "!no node", "!gets none")...)
		})
	}
}
