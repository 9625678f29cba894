package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

const sharedIP = "203.0.113.1"

func tcpRange(first, last uint16) cluster.PortRange {
	return cluster.PortRange{Protocol: ipvs.TCP, First: first, Last: last}
}

// pooled returns the input for the default Service with three endpoints. The last is also the Service canary's.
func pooled(balancing cluster.Balancing) Input {
	s := newScene()
	s.service.Balancing = balancing
	s.slice("10.0.1.1 here", "10.0.2.2", "10.0.2.3")
	canary := &cluster.Slice{Endpoints: []cluster.Endpoint{endpoint("10.0.2.3")}}
	return Input{Service: s.service, Slices: s.slices, Others: cluster.Others{Selected: map[string][]*cluster.Slice{"canary": {canary}}}}
}

var (
	tenToCanary = cluster.WeightRule{Subject: cluster.ServiceName, Pattern: "canary", Share: 1000}
	canaryShare = cluster.Balancing{Weights: []cluster.WeightRule{tenToCanary}}
)

// describeChoice gives a line for each pool of a frontend.
func describeChoice(p Plan, f Frontend) (lines []string) {
	if f.Choice == nil {
		return nil
	}
	for _, share := range f.Choice.Shares {
		pool := p.Pools[slices.IndexFunc(p.Pools, func(pool Frontend) bool { return pool.Key == share.Pool })]
		line := fmt.Sprintf("%.0f%% %s", 100*share.Fraction, pool.Settings.Scheduler)
		for _, e := range pool.Endpoints {
			line += " " + e.Addr.String()
		}
		lines = append(lines, line)
	}
	return lines
}

func TestARangeLeavesOutWhatOthersHave(t *testing.T) {
	sharing := func(created int64, port uint16, ranges ...cluster.PortRange) func(*Input) {
		return func(in *Input) {
			in.Others.Sharing = []*cluster.Service{{
				Name: cluster.Name{Namespace: "default", Name: "other"}, Created: created, ClusterIPs: addrs("10.96.0.2"), ExternalIPs: addrs(sharedIP),
				Ports: []cluster.ServicePort{{Port: port, Protocol: ipvs.TCP}}, Balancing: cluster.Balancing{PortRanges: ranges},
			}}
		}
	}
	onNode := func(in *Input) {
		in.Service.ExternalIPs = addrs("192.0.2.1")
		in.Others.NodePorts = []cluster.PortRange{tcpRange(10300, 10300)}
	}
	alsoBalancer := func(in *Input) { in.Service.Ingress = []cluster.Ingress{{Addr: in.Service.ExternalIPs[0]}} }
	for name, tc := range map[string]struct {
		asked cluster.PortRange
		edit  func(*Input)
		want  string // on the external address
	}{
		"its own port":                 {tcpRange(70, 90), nil, "70: [tcp/70-79 tcp/81-90]"},
		"its own port at the start":    {tcpRange(80, 65535), nil, "81: [tcp/81-65535]"},
		"nothing is left":              {tcpRange(80, 80), nil, ""},
		"a younger Service's port":     {tcpRange(100, 200), sharing(9, 200), "100: [tcp/100-199]"},
		"an older Service's range":     {tcpRange(100, 200), sharing(1, 53, tcpRange(50, 150)), "151: [tcp/151-200]"},
		"not a younger one's range":    {tcpRange(100, 200), sharing(9, 53, tcpRange(50, 150)), "100: [tcp/100-200]"},
		"the node's ports":             {tcpRange(10000, 10400), onNode, "10000: [tcp/10000-10249 tcp/10251-10255 tcp/10257-10299 tcp/10301-10400]"},
		"an address that is two kinds": {tcpRange(10256, 10260), alsoBalancer, "10257: [tcp/10257-10260]"},
	} {
		in := pooled(cluster.Balancing{PortRanges: []cluster.PortRange{tc.asked}})
		in.Service.Created = 5
		in.Service.ExternalIPs = addrs(sharedIP)
		if tc.edit != nil {
			tc.edit(&in)
		}
		var got []string
		for _, f := range For(in, newScene().node()).Frontends {
			if f.Kind != ClusterIP && len(f.Ranges) > 0 {
				got = append(got, fmt.Sprint(f.Key.Addr.Port(), ": ", f.Ranges))
			}
		}
		if strings.Join(got, "; ") != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestEachGroupHasAPool(t *testing.T) {
	sameNode := cluster.WeightRule{Subject: cluster.SameNode, Share: 6000}
	missing := cluster.WeightRule{Subject: cluster.ServiceName, Pattern: "missing", Share: 1000}
	for name, tc := range map[string]struct {
		balancing cluster.Balancing
		want      []string
	}{
		"no percentage": {cluster.Balancing{Weights: []cluster.WeightRule{{Subject: cluster.SameNode, Weight: 5}}}, nil},
		"a canary":      {canaryShare, []string{"10% rr 10.0.2.3:8080", "90% rr 10.0.1.1:8080 10.0.2.2:8080"}},
		"under sed": {
			cluster.Balancing{Scheduler: "sed", Weights: canaryShare.Weights},
			[]string{"10% sed 10.0.2.3:8080", "90% sed 10.0.1.1:8080 10.0.2.2:8080"},
		},
		"two percentages": {
			cluster.Balancing{Scheduler: "wlc", Weights: []cluster.WeightRule{tenToCanary, sameNode}},
			[]string{"10% wlc 10.0.2.3:8080", "60% wlc 10.0.1.1:8080", "30% wlc 10.0.2.2:8080"},
		},
		"an empty group": {
			cluster.Balancing{Scheduler: "wlc", Weights: []cluster.WeightRule{missing}},
			[]string{"100% wlc 10.0.1.1:8080 10.0.2.2:8080 10.0.2.3:8080"},
		},
	} {
		p := For(pooled(tc.balancing), newScene().node())
		if diff := cmp.Diff(tc.want, describeChoice(p, p.Frontends[0])); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestANodeThatCannotDrawUsesWeightsAndSaysSo(t *testing.T) {
	node := newScene().node()
	node.DrawFault = "the kernel lacks nft_numgen"
	p := For(pooled(canaryShare), node)
	if f := p.Frontends[0]; len(p.Pools) > 0 || f.Choice != nil || f.Settings.Scheduler != "wrr" || !strings.Contains(fmt.Sprint(p.Problems), node.DrawFault) {
		t.Errorf("got %d pools, the scheduler %s and the problems %q", len(p.Pools), f.Settings.Scheduler, p.Problems)
	}
}

func poolKeys(in Input) (keys []ipvs.Key) {
	for _, pool := range For(in, newScene().node()).Pools {
		keys = append(keys, pool.Key)
	}
	return keys
}

func TestMarksAreStableAndDistinct(t *testing.T) {
	in := pooled(cluster.Balancing{Weights: canaryShare.Weights, PortRanges: []cluster.PortRange{tcpRange(100, 200)}})
	in.Service.ExternalIPs = addrs(sharedIP)
	first := poolKeys(in)
	if distinct := len(slices.Compact(slices.SortedFunc(slices.Values(first), ipvs.Key.Compare))); distinct != 8 {
		t.Fatalf("%d distinct marks, want one for each of 2 groups, 2 ports and 2 kinds", distinct)
	}

	in.Slices[0].Endpoints[0] = endpoint("10.0.2.9")
	in.Service.Balancing.PortRanges[0].First = 90
	in.Service.Balancing.Weights = []cluster.WeightRule{{Subject: cluster.ServiceName, Pattern: "canary", Share: 5000}}
	if again := poolKeys(in); !slices.Equal(first, again) {
		t.Errorf("another endpoint, range and percentage change the marks from %v to %v", first, again)
	}

	in.TakenMarks = first[:1]
	if again := poolKeys(in); slices.Contains(again, first[0]) || !slices.Equal(first[1:], again[1:]) {
		t.Errorf("with %s taken, the marks change from %v to %v", first[0], first, again)
	}
}

func TestAFormerPoolIsRetiredWhileItsPortStays(t *testing.T) {
	var former []PoolRecord
	for _, pool := range For(pooled(canaryShare), newScene().node()).Pools {
		former = append(former, pool.Pool.PoolRecord)
	}
	for name, tc := range map[string]struct {
		edit func(*Input)
		want []bool // whether each pool is retired
	}{
		"no change":           {func(*Input) {}, []bool{false, false}},
		"the canary is empty": {func(in *Input) { in.Others = cluster.Others{} }, []bool{false, true}},
		"a new scheduler":     {func(in *Input) { in.Service.Balancing.Scheduler = "sed" }, []bool{false, false, true, true}},
		"no annotation":       {func(in *Input) { in.Service.Balancing = cluster.Balancing{} }, []bool{true, true}},
		"another port":        {func(in *Input) { in.Service.Ports[0].Port = 81 }, []bool{false, false}},
	} {
		in := pooled(canaryShare)
		in.FormerPools = former
		tc.edit(&in)
		var got []bool
		for _, pool := range For(in, newScene().node()).Pools {
			got = append(got, pool.Retired() && !pool.Endpoints.AnyChosen())
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}

func TestAffinityJoinsAllPortsInOnePool(t *testing.T) {
	in := pooled(cluster.Balancing{PortRanges: []cluster.PortRange{tcpRange(100, 200), {Protocol: ipvs.UDP, First: 100, Last: 200}}})
	in.Service.AffinitySeconds = 60
	p := For(in, newScene().node())
	if len(p.Pools) != 1 || p.Pools[0].Settings.Flags&ipvs.Persistent == 0 || p.Pools[0].Protocol() != ipvs.UDP {
		t.Fatalf("got the pools %+v, want one that is persistent and drains as UDP", p.Pools)
	}
	var got []string
	for _, f := range p.Frontends {
		got = append(got, fmt.Sprint(f.Key, " ", f.TargetPort, " ", describeChoice(p, f)))
	}
	const pool = " [100% rr 10.0.1.1:0 10.0.2.2:0 10.0.2.3:0]"
	if diff := cmp.Diff([]string{"TCP 10.96.0.1:80 8080" + pool, "TCP 10.96.0.1:100 0" + pool, "UDP 10.96.0.1:100 0" + pool}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	in.Slices = append(in.Slices, &cluster.Slice{
		Ports: []cluster.SlicePort{{Name: "http", Port: 9090, Protocol: ipvs.TCP}}, Endpoints: []cluster.Endpoint{endpoint("10.0.2.4")},
	})
	p = For(in, newScene().node())
	if p.Frontends[0].Choice != nil || !strings.Contains(fmt.Sprint(p.Problems), "different target ports") {
		t.Errorf("with two target ports: got the choice %+v and the problems %q", p.Frontends[0].Choice, p.Problems)
	}
}

func TestARangeOnALoadBalancerIPKeepsTheSocketsOfAHostNetworkEndpoint(t *testing.T) {
	for endpoint, want := range map[string]string{
		"10.0.1.1 here":  "[tcp/1001-4999 tcp/5001-6000 tcp/10249 tcp/10251]",
		"192.0.2.1 here": "[tcp/1001-6000 tcp/10249 tcp/10251]",
	} {
		s := newScene()
		s.service.Ingress = []cluster.Ingress{{Addr: addrs("192.0.2.1")[0]}}
		s.service.Balancing.PortRanges = []cluster.PortRange{tcpRange(1000, 6000), tcpRange(10249, 10251)}
		s.slice(endpoint)
		s.daemons = Daemons{}
		for _, socket := range []string{"192.0.2.1:1000", "192.0.2.1:5000"} {
			s.daemons[ipvs.Key{Addr: netip.MustParseAddrPort(socket), Protocol: ipvs.TCP}] = true
		}
		frontends := s.plan().Frontends
		if got := fmt.Sprint(frontends[len(frontends)-1].Ranges); got != want {
			t.Errorf("with the endpoint %s: got %s, want %s", endpoint, got, want)
		}
	}
}
