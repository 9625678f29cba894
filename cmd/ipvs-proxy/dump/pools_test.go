package dump

import (
	"bytes"
	"encoding/gob"
	"errors"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

func udp(addr string) ipvs.Key { return ipvs.Key{Addr: at(addr), Protocol: ipvs.UDP} }

// withPools returns a command whose kernel holds the plans of testdata/pools, and a pool that no plan has.
// Each real server of a pool has had 7 connections, and web-next does not reply.
func withPools(t *testing.T, args string) *command {
	t.Helper()
	c := newCommandIn(t, "testdata/pools", args)
	planned, err := c.dryView()
	if err != nil {
		t.Fatal(err)
	}
	servers := []ipvs.VirtualServer{{Key: ipvs.MarkKey(1<<30, false), Settings: ipvs.Settings{Scheduler: "rr", Flags: ipvs.Sched3}}}
	reals := map[ipvs.Key][]ipvs.RealServer{}
	var writes proxier.Writes
	for _, v := range planned.services {
		for f := range v.Plan.VirtualServers {
			servers = append(servers, ipvs.VirtualServer{Key: f.Key, Settings: f.Settings})
			writes.IPVS = append(writes.IPVS, ipvs.Op{Verb: ipvs.CreateVirtual, Key: f.Key})
			for _, e := range f.RealServers() {
				r := ipvs.RealServer{Addr: e.Addr, Weight: e.Weight}
				if f.Pool != nil {
					r.Stats.Connections = 7
				}
				if f.Pool != nil && e.Origin.Pod == "web-next" {
					r.Stats.PacketRateIn = 1
				}
				reals[f.Key] = append(reals[f.Key], r)
			}
		}
	}
	c.kernel.DryRun = writing(writes)
	c.kernel.VirtualServers = given(servers)
	c.kernel.RealServers = func(key ipvs.Key) ([]ipvs.RealServer, error) { return slices.Clone(reals[key]), nil }
	c.kernel.Connections = func(visit func(ipvs.Connection) error) error {
		return errors.Join(
			visit(ipvs.Connection{Key: udp("10.96.0.20:15000"), Client: at("10.244.1.9:1"), Real: at("10.244.2.5:15000")}),
			visit(ipvs.Connection{Key: tcp("10.96.0.20:5080"), Client: at("10.244.1.9:2"), Real: at("10.244.2.5:5080")}))
	}
	c.kernel.RejectedClients = func() ([]netfilter.RejectedClient, bool, error) {
		var r netfilter.RejectedClient
		r.Client = ip("10.244.1.9")
		r.Destination = udp("10.96.0.20:10000")
		r.Reason = netfilter.NoEndpoint
		r.Age = time.Second
		return []netfilter.RejectedClient{r}, false, nil
	}
	return c
}

func TestEveryViewKnowsPools(t *testing.T) {
	// A pattern that starts with "!" must not match.
	for args, patterns := range map[string][]string{
		"": {"!foreign", "!orphan", "!flag-3", `FWM 1073741824 +- +- +pool`},
		"default/web": {
			`TCP 10.96.0.10:80 .* fallback for its pools\n(  ->.*\n){3}FWM \d+ +default/web +http +pool +rr .*service:next gets 10% of TCP 10.96.0.10:80\n.* web-next .*does not reply\n`,
			`the other endpoints get 90% of`, "!media",
		},
		"default/media":                       {`UDP 10.96.0.20:10000 .*udp/10000-20000, served by its pools`, `all ports +pool`, `-> 10.244.2.5 +media-1 +node2 +ready`},
		"10.96.0.20:15000":                    {"udp/10000-20000", "media-1", "!web", "!5080"},
		"10.96.0.10:80":                       {"service:next", "!media"},
		"--pod default/web-next":              {"service:next", "!other endpoints"},
		"default/web -o json":                 {`"group": "service:next",\s+"share": 0.1,`, `"askedShare": 0.45,`, `!"askedShare": 1,`, "!flag-3"},
		"default/media -o json":               {`"portRanges": \[\s+"udp/10000-20000"`},
		"default/web -o ipvsadm":              {`-A -f \d+ -s rr -b flag-3`},
		"default/media --connections":         {`UDP 10.96.0.20:15000 +default/media +10.244.2.5:15000 +media-1`, `TCP 10.96.0.20:5060 +default/media +10.244.2.5:5080 +media-1`},
		"--pod default/media-1 --connections": {":15000", ":5060"},
		"10.96.0.20:15000 --rejected":         {`udp/10000-20000.* default/media`},
		"default/web --diff":                  {`default/web +virtual server FWM \d+ \(the pool of service:next for TCP 10.96.0.10:80\)`},
		"default/web --explain": {
			"!Problem", "!wrr", "!shares are exact", "scheduler is rr", `service:next gets 10%`, `web-1 .* gets 45%.*\n +So far IPVS has sent it 7 connections`,
			"web-next .* does not reply",
		},
		"10.96.0.20:15000 --explain": {
			"UDP 10.96.0.20:10000-20000, the ClusterIP for the port ranges", "same endpoint on every port", `media-1 \(10.244.2.5 on node2\) gets 100%`,
			"7 connections .* on all ports together", "Connections to the port ranges were refused", "!:0 ", "!flag-3",
		},
	} {
		text, err := printed(t.Context(), withPools(t, args))
		if err != nil && !errors.Is(err, ErrDiffers) {
			t.Errorf("%s: %v", args, err)
		}
		for _, pattern := range patterns {
			if bare, unwanted := strings.CutPrefix(pattern, "!"); regexp.MustCompile(bare).MatchString(text) == unwanted {
				t.Errorf("%s: %q fails on:\n%s", args, pattern, text)
			}
		}
	}
}

func TestAServiceWithEveryAnnotationCrossesTheSocket(t *testing.T) {
	planned, err := newCommandIn(t, "testdata/pools", "").dryView()
	if err != nil {
		t.Fatal(err)
	}
	sent := planned.services[slices.IndexFunc(planned.services, func(v *proxier.ServiceView) bool { return v.Object.Name.Name == "all" })]
	for field, value := range reflect.ValueOf(sent.Object.Balancing).Fields() {
		if value.IsZero() {
			t.Errorf("no annotation in testdata/pools sets %s; the problems are %q", field.Name, sent.Plan.Problems)
		}
	}
	for _, selector := range []labels.Selector{sent.Object.Balancing.NodeSelector, labels.Everything(), nil} {
		sent.Object.Balancing.NodeSelector = selector
		var socket bytes.Buffer
		var packed packedView
		if err := errors.Join(gob.NewEncoder(&socket).Encode(pack(sent)), gob.NewDecoder(&socket).Decode(&packed)); err != nil {
			t.Fatal(err)
		}
		got, err := packed.unpack()
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(sent, got, cmpopts.EquateEmpty(), cmpopts.IgnoreUnexported(plan.Ramp{}),
			cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{})); diff != "" {
			t.Errorf("with the selector %#v (-sent +got):\n%s", selector, diff)
		}
		if pool := got.Plan.Pools[0]; pool.Endpoints[0].Origin != &got.Slices[0].Endpoints[0] || pool.Pool.All[0].Origin != pool.Endpoints[0].Origin {
			t.Error("a pool's endpoints were sent as copies")
		}
	}
}
