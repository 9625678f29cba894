//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func dump(s *rig.Scenario, node *rig.Node, args ...string) rig.Exit {
	return s.Exec(node, rig.Subcommand("ipvsctl-dump"), rig.Flags(args...))
}

func TestDumpBesideTheProxyNeedsNoFlags(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web, s.Service("theirs").With(func(svc *corev1.Service) {
		svc.Labels = map[string]string{"service.kubernetes.io/service-proxy-name": "other"}
	}))
	s.Hold(s.Client, web.ClusterIP(), s.PodA)
	s.SetEndpoints(web, rig.Terminating(s.PodA), rig.Ready(s.FarA))

	bare := func(args ...string) rig.Exit {
		return s.Exec(s.Node1, rig.OnlyArguments(append([]string{"ipvsctl-dump"}, args...)...))
	}
	wantExit(t, bare(), 0, `TCP \S+ +default/web +tcp +ClusterIP +rr +1`, s.PodA.Name+` +node1 +draining +0 +1`, s.FarA.Name+` +node2 +ready +1 +0`)
	wantExit(t, bare("--diff"), 0, "in step")
	wantExit(t, bare("--explain", "default/theirs"), 0, "not programmed", "another proxy")
	wantExit(t, bare("default/none"), 1, "nothing matches")

	const noAPI = "--master=https://127.0.0.1:1"
	wantExit(t, bare(noAPI), 0, `unknown +rr +1`, "names are missing: .*connection refused")
	wantExit(t, bare(noAPI, "--diff"), 2, "need the cluster")
}

func TestDumpPrintsWhatIPVSAdmDoes(t *testing.T) {
	s := rig.BeginBare(t)
	s.Apply(balancerOf(s, "web", s.FarA, s.FarB), s.Service("hashed").Annotated("scheduler", "mh").WithEndpoints(rig.Ready(s.FarA)))
	s.Start(s.Node2)
	s.Stop(s.Node2)
	s.Run(s.Node2.Host, `ipvsadm --restore <<END
-A -t 10.200.0.1:80 -s sh -b sh-port,flag-3 -p 60 -M 255.255.255.0
-a -t 10.200.0.1:80 -r 192.168.0.1:80 -g -w 3 -x 10 -y 5
-a -t 10.200.0.1:80 -r 10.0.0.2:80 -i
-a -t 10.200.0.1:80 -r 10.0.0.3:80 -i --tun-type gue --tun-port 6080 --tun-remcsum
-a -t 10.200.0.1:80 -r 10.0.0.4:80 -i --tun-type gre --tun-csum -w 0
-A -u 10.200.0.1:5060 -s wlc -b flag-1 -p 5 --pe sip -o
-A -t [fd00:200::1]:0 -s rr -p 9 -M 64
-A -f 7 -s lc
-a -f 7 -r 10.0.0.2:0 -m
-A -f 7 -6 -s rr
END`)
	if diff := cmp.Diff(s.Run(s.Node2.Host, "ipvsadm -Sn"), dump(s, s.Node2, "-o", "ipvsadm").Output); diff != "" {
		t.Errorf("-ipvsadm +ours:\n%s", diff)
	}
}

func TestDumpDiffPreviewsATakeOverAndFindsDamage(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	web := s.Service("web").Annotated("scheduler", "lc").WithEndpoints(rig.Ready(s.FarA))
	s.Apply(web)
	s.Start(s.Node2, rig.KubeProxy("ipvs"))
	wantExit(t, dump(s, s.Node2, "--diff"), 1, `surplus .*kube-proxy's IPVS mode`, `missing .*table ip ipvs-proxy`, `wrong +default/web .* rr in place of lc`)

	s.Start(s.Node2)
	s.Eventually(func() error { // kube-proxy's rules go last
		if exit := dump(s, s.Node2, "--diff"); exit.Status != 0 {
			return errors.New(exit.Output)
		}
		return nil
	})
	s.Kill(s.Node2)
	wantExit(t, dump(s, s.Node2, "--diff"), 0, "in step")

	vip := web.ClusterIP().AddrPort()
	s.Run(s.Node2.Host, `ipvsadm -d -t %s -r %s:%d; ipvsadm -A -t 10.200.0.1:80; ip address delete %s/32 dev kube-ipvs0
		ipset del KUBE-CLUSTER-IP %[4]s,udp:80; nft flush chain ip ipvs-proxy refuse`, vip, s.FarA.Addrs.V4, rig.BackendPort, vip.Addr())
	s.SetSysctl(s.Node2.Host, "net.ipv4.vs.conntrack", "0")
	before := s.KernelState(s.Node2)
	exit := dump(s, s.Node2, "--diff")
	wantExit(t, exit, 1, `missing +default/web +real server \S+ \(`+s.FarA.Name, `surplus +- +virtual server TCP 10.200.0.1:80`,
		`missing +default/web +address`, `missing +default/web +ipset entry KUBE-CLUSTER-IP`, `refuse has 0 rules`, `sysctl net.ipv4.vs.conntrack=1`)
	if found := matches(`(?m)^(missing|surplus|wrong) .*`, exit.Output); len(found) != 6 {
		t.Errorf("want the six differences alone, got:\n%s", exit.Output)
	}
	if diff := cmp.Diff(before, s.KernelState(s.Node2)); diff != "" {
		t.Errorf("the kernel changed (-before +after):\n%s", diff)
	}
}

// Each sentence about a client is tried with a connection.
func TestDumpExplainsWhatPacketsDo(t *testing.T) {
	s := rig.Begin(t)
	local := func(svc *corev1.Service) { svc.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal }
	services := []*rig.Service{
		s.Service("cluster").AsLoadBalancer().WithEndpoints(rig.Ready(s.PodA)),
		s.Service("local").AsLoadBalancer().With(local).WithEndpoints(rig.Ready(s.PodA)),
		s.Service("far").AsLoadBalancer().With(local).WithEndpoints(rig.Ready(s.FarA)),
		s.Service("empty").AsLoadBalancer(),
	}
	s.Apply(services...)
	text := dump(s, s.Node1, "--explain", "-n", "default").Output

	for _, svc := range services {
		for _, target := range []rig.Target{svc.ClusterIP(), svc.NodePort(s.Node1), svc.LoadBalancerIP()} {
			for words, client := range map[string]*rig.Host{"a pod": s.Client, "this node": s.Node1.Host, "outside": s.Outside} {
				pattern := fmt.Sprintf(`TCP %s, .*\n(?:  From .*\n)*?  From .*%s.*, a connection (.*)`, regexp.QuoteMeta(target.AddrPort().String()), words)
				match := regexp.MustCompile(pattern).FindStringSubmatch(text)
				switch {
				case match == nil:
					t.Fatalf("nothing on %s from %s in:\n%s", target, words, text)
				case strings.HasPrefix(match[1], "is refused"):
					s.Refused(client, target)
				case strings.HasPrefix(match[1], "is dropped"):
					s.Dropped(client, target)
				case strings.Contains(match[1], "the client's own address"):
					s.SeenAs(client, target, client)
				default:
					s.SeenAs(client, target, s.Node1.Host)
				}
			}
		}
	}
}

func TestDumpShowsTheRunningProxysView(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web, s.Service("other").WithEndpoints(rig.Ready(s.PodB)))
	for _, target := range web.ClusterIP().BothFamilies() {
		s.Hold(s.Client, target, s.PodA)
	}
	s.SetEndpoints(web, rig.Terminating(s.PodA), rig.Ready(s.FarA))
	s.SetEndpoints(web, rig.Ready(s.FarA))

	const apiServer = "unreachable 192.0.2.1/32"
	s.Run(s.Node1.Host, "ip route add %s", apiServer)
	table := dump(s, s.Node1, "--pod", "default/"+s.PodA.Name)
	connections := dump(s, s.Node1, "--connections", "--pod", "default/"+s.PodA.Name)
	s.Run(s.Node1.Host, "ip route delete %s", apiServer)

	wantExit(t, table, 0, s.PodA.Name+` .* has been draining since \S+ UTC \(\d+s ago\), and its drain timeout ends at \S+ UTC: it is no longer in the Service's EndpointSlices`)
	if strings.Contains(table.Output, "default/other") {
		t.Errorf("another Service is shown:\n%s", table.Output)
	}
	const rest = `:\d+ +TCP \S+ +default/web +\S+ +%s +ESTABLISHED +\d+s +2h`
	wantExit(t, connections, 0, s.Client.Addrs.V4.String()+fmt.Sprintf(rest, s.PodA.Name), s.Client.Addrs.V6.String()+`\]`+fmt.Sprintf(rest, s.PodA.Name))
}

func TestDumpShowsTheStatusAndTheTraffic(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	s.Hold(s.Client, web.ClusterIP(), s.PodA)

	wantExit(t, dump(s, s.Node1, "--status"), 0, `node1 +\S.* true +true +[1-9]`, "is current")
	s.Eventually(func() error { // the kernel sums its counters every 2 s
		if out := dump(s, s.Node1, "-n", "default", "web", "--explain", "--from=pod").Output; !strings.Contains(out, "So far IPVS has sent it") {
			return errors.New(out)
		}
		return nil
	})
}

func TestDumpWarnsOnANodeThatIsCutOff(t *testing.T) {
	rig.Slow(t)
	const age = "ipvs_proxy_view_age_seconds"
	s, _, _ := beginUnseen(t)
	waitForAge := func(reached func(seconds float64) bool) {
		s.EventuallyAfter(time.Minute, func() error {
			if seconds := s.Metric(s.Node2, age); !reached(seconds) {
				time.Sleep(time.Second) // a scrape every 20 ms would starve the proxy
				return fmt.Errorf("%s is %v", age, seconds)
			}
			return nil
		})
	}
	blackHole(s, "1-65535")
	waitForAge(func(seconds float64) bool { return seconds >= 60 })
	wantExit(t, dump(s, s.Node2, "--explain", "-n", "default"), 0, "^WARNING: the view is stale")
	wantExit(t, dump(s, s.Node1, "--status"), 0, "is current")

	s.Run(s.Node2.Host, "nft flush table inet neighbour")
	waitForAge(func(seconds float64) bool { return seconds == 0 })
	wantExit(t, dump(s, s.Node2, "--status"), 0, "is current")
}

func TestDumpShowsRangesAndShares(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").Annotated("weights", "service:next=25%").Annotated("node-selector", "!spot").WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA))
	media := withRanges(s.Service("media"), "9000-9999").WithEndpoints(rig.Ready(s.FarB)).With(func(svc *corev1.Service) {
		svc.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	})
	empty := withRanges(s.Service("empty"), "9000-9999")
	s.Apply(web, s.Service("next").WithEndpoints(rig.Ready(s.FarA)), media, empty)
	s.Hold(s.Client, media.ClusterIP().At(inRange), s.FarB)
	s.Hold(s.Client, media.ClusterIP(), s.FarB)
	s.Refused(s.Client, empty.ClusterIP().At(inRange))

	bare := func(args ...string) rig.Exit {
		return s.Exec(s.Node1, rig.OnlyArguments(append([]string{"ipvsctl-dump"}, args...)...))
	}
	wantExit(t, bare("default/web"), 0, `fallback for its pools`, `FWM \d+ +default/web +tcp +pool +rr .*service:next gets 25%`)
	wantExit(t, bare("default/web", "--explain"), 0, `service:next gets 25%, the other endpoints get 75%`, `node1\) gets 75%`)
	wantExit(t, bare(), 0, `tcp/9000-9999, served by its pools`, `default/media +all ports +pool`, s.FarB.Name+` +node2 +ready +1 +[12]`)
	wantExit(t, bare("default/media", "--connections"), 0,
		fmt.Sprintf(`:%d +default/media +\S+:%[1]d +%s`, inRange, s.FarB.Name), fmt.Sprintf(`:%d +default/media +\S+:%d +%s`, rig.ServicePort, rig.BackendPort, s.FarB.Name))
	wantExit(t, bare("default/empty", "--rejected"), 0, `tcp/9000-9999 +default/empty +no_endpoint`)
	wantExit(t, bare("--diff"), 0, "in step")
	s.Stop(s.Node1)
	wantExit(t, dump(s, s.Node1, "default/web"), 0, `pool +rr .*service:next gets 25%`)
	s.Start(s.Node1)
}
