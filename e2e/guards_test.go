//go:build e2e

package e2e

import (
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
	cluster, local := balancerOf(s, "cluster", s.PodA), balancerOf(s, "local", s.PodA).With(policyExternalLocal)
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
	web, empty := balancerOf(s, "web", s.PodA), balancerOf(s, "empty").With(policyExternalLocal)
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
