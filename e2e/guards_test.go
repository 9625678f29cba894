//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func admitting(ranges ...string) func(*corev1.Service) {
	return func(svc *corev1.Service) { svc.Spec.LoadBalancerSourceRanges = ranges }
}

func admittingHosts(hosts ...*rig.Host) func(*corev1.Service) {
	var ranges []string
	for _, h := range hosts {
		ranges = append(ranges, " "+netip.PrefixFrom(h.Addrs.V4, 32).String(), netip.PrefixFrom(h.Addrs.V6, 128).String()+" ")
	}
	return admitting(ranges...)
}

func TestGuardSourceRanges(t *testing.T) {
	s := rig.Begin(t)
	cluster := balancerOf(s, "cluster", s.PodA)
	local := balancerOf(s, "local", s.PodA).With(policyExternalLocal)
	for _, admitted := range threeClients(s) {
		s.Apply(cluster.With(admittingHosts(admitted)), local.With(admittingHosts(admitted)))
		waitBalancerBound(s, s.Node1, local)
		var paths []rig.Path
		for _, svc := range []*rig.Service{cluster, local} {
			for _, from := range threeClients(s) {
				if route := rig.From(from, svc.LoadBalancerIP()); from == admitted {
					paths = append(paths, route.Reaches(s.PodA))
				} else {
					paths = append(paths, route.Dropped())
				}
			}
		}
		s.Expect(paths...)
	}
	s.Apply(local.With(admitting("0.0.0.0/0", "10.0.0.0/8")))
	s.Expect(
		rig.From(s.Client, cluster.ExternalIP()).Reaches(s.PodA),
		rig.From(s.Client, cluster.NodePort(s.Node1)).Reaches(s.PodA),
		rig.From(s.Outside, local.LoadBalancerIP()).Reaches(s.PodA))
}

func TestGuardIsNeverOpen(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.PodA)
	s.NeverAnswered(threeClients(s), web.LoadBalancerIP(), func() {
		s.Apply(web.With(admittingHosts(s.FarA)))
		s.Apply(web.With(admittingHosts(s.PodB)).With(policyExternalLocal))
		s.Reaches(s.PodB, web.LoadBalancerIP().UDP(), s.PodA)
		s.Delete(web.Object())
	})
}

func TestGuardRefusesWhatNoServiceAnswers(t *testing.T) {
	const sshd = 2222
	s := rig.Begin(t)
	var daemon net.Listener
	if err := s.Node1.Do(func() (err error) { daemon, err = net.Listen("tcp", ":2222"); return err }); err != nil {
		t.Fatal(err)
	}
	defer daemon.Close()
	web := balancerOf(s, "web", s.PodA)
	empty := balancerOf(s, "empty").With(policyExternalLocal)
	s.Apply(web, empty)
	s.Open(s.Outside, s.Node1.Addrs.At(sshd))

	for _, from := range threeClients(s) {
		var paths []rig.Path
		for _, to := range []rig.Target{
			web.ClusterIP().At(sshd), web.LoadBalancerIP().At(sshd), web.ExternalIP().At(sshd),
			web.ClusterIP().At(web.NodePort(s.Node1).Port),
			empty.ClusterIP(), empty.LoadBalancerIP(), empty.NodePort(s.Node1),
		} {
			paths = append(paths, rig.From(from, to).Refused())
		}
		s.Expect(paths...)
	}
}

func TestGuardLeavesAProxyingBalancerAlone(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.PodA).With(func(svc *corev1.Service) {
		for i := range svc.Status.LoadBalancer.Ingress {
			svc.Status.LoadBalancer.Ingress[i].IPMode = new(corev1.LoadBalancerIPModeProxy)
		}
	})
	s.Apply(web)
	paths := []rig.Path{rig.From(s.Outside, web.NodePort(s.Node1)).Reaches(s.PodA)}
	for _, from := range threeClients(s) {
		paths = append(paths, rig.From(from, web.LoadBalancerIP()).Dropped())
	}
	s.Expect(paths...)
}

func TestGuardOutlivesAFlush(t *testing.T) {
	s := rig.BeginBare(t)
	web := balancerOf(s, "web", s.FarA).With(admittingHosts(s.FarB))
	s.Apply(web)
	s.Start(s.Node2)
	waitBalancerBound(s, s.Node2, web)
	flushes := []string{"ipset flush KUBE-LOAD-BALANCER-FW; ipset flush KUBE-6-LOAD-BALANCER-FW", "ipset flush"}
	// Before Linux 5.12 no table can outlive this one.
	if s.Run(s.Node2.Host, "nft 'add table ip probe { flags owner; }' && echo -n owned || true") == "owned" {
		flushes = append(flushes, "nft flush ruleset")
	}
	s.Frozen(s.Node2, func() {
		for _, flush := range flushes {
			t.Log(flush)
			s.Run(s.Node2.Host, "%s", flush)
			s.Expect(rig.From(s.FarClient, web.LoadBalancerIP()).Dropped(), rig.From(s.Node2.Host, web.LoadBalancerIP()).Dropped())
		}
	})
	s.Eventually(func() error { _, err := s.FarB.AskFrom(netip.AddrPort{}, web.LoadBalancerIP()); return err })
}

// IPVS never schedules a packet from port 20, and none while its virtual server is missing.
func TestGuardKeepsUnscheduledPacketsFromDaemons(t *testing.T) {
	s := rig.BeginBare(t)
	web := balancerOf(s, "web", s.FarA).With(func(svc *corev1.Service) {
		svc.Spec.ExternalIPs = []string{s.Node2.Addrs.V4.String(), s.Node2.Addrs.V6.String()}
	})
	hostNetwork := balancerOf(s, "host-network", s.Node2.Host)
	s.Apply(web, hostNetwork)
	s.Start(s.Node2)
	waitBalancerBound(s, s.Node2, web)
	s.Expect(
		rig.From(s.FarClient, hostNetwork.NodePort(s.Node2)).Reaches(s.Node2.Host),
		rig.From(s.Node2.Host, hostNetwork.ClusterIP()).Reaches(s.Node2.Host))

	// Frozen, the proxy cannot give the ports up to the daemons.
	s.Frozen(s.Node2, func() {
		targets := []rig.Target{web.ClusterIP(), web.LoadBalancerIP(), web.NodePort(s.Node2), s.Node2.Addrs.At(rig.ServicePort)}
		for _, port := range []uint16{rig.ServicePort, web.NodePort(s.Node2).Port} {
			var daemon net.Listener
			if err := s.Node2.Do(func() (err error) { daemon, err = net.Listen("tcp", fmt.Sprint(":", port)); return err }); err != nil {
				t.Fatal(err)
			}
			defer daemon.Close()
		}
		wantNoDaemon := func(sourcePort uint16) {
			for _, from := range []*rig.Host{s.FarClient, s.Node2.Host} {
				for _, to := range targets {
					for _, target := range to.BothFamilies() {
						// The daemons never answer, so a timeout in reading is theirs.
						_, err := from.AskFrom(netip.AddrPortFrom(netip.Addr{}, sourcePort), target)
						if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "read" {
							t.Errorf("%s, port %d, to %s: connected to the node's daemon", from, sourcePort, target)
						}
					}
				}
			}
		}
		wantNoDaemon(20)
		s.Run(s.Node2.Host, "ipvsadm --clear")
		wantNoDaemon(0)
	})
}

func TestGuardsAndRefusalsLapseAfterARollBack(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	empty := balancerOf(s, "empty")
	guarded := balancerOf(s, "guarded", s.FarA).With(admittingHosts(s.FarB))
	s.Apply(empty, guarded)
	s.Start(s.Node2)
	waitBalancerBound(s, s.Node2, guarded)
	s.Stop(s.Node2)
	s.Expect(rig.From(s.FarClient, empty.ClusterIP()).Refused(), rig.From(s.FarClient, guarded.LoadBalancerIP()).Dropped())

	s.Apply(empty.WithEndpoints(rig.Ready(s.FarA)), guarded.With(admitting()))
	s.Start(s.Node2, rig.KubeProxy("ipvs"))
	s.Expect(rig.From(s.FarClient, empty.ClusterIP()).Reaches(s.FarA), rig.From(s.FarClient, guarded.LoadBalancerIP()).Reaches(s.FarA))
}
