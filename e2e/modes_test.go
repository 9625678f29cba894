//go:build e2e

package e2e

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// These scenarios are about clusters that are configured for kube-proxy's iptables or nftables mode.

// restoreARPAtEnd starts a node with the kernel's own ARP settings, and undoes what a proxy makes of them.
func restoreARPAtEnd(s *rig.Scenario, node *rig.Node) {
	s.SetSysctl(node.Host, "net.ipv4.conf.all.arp_ignore", "0")
	s.SetSysctl(node.Host, "net.ipv4.conf.all.arp_announce", "0")
}

// outsideKnows reports whether Outside has learnt a link-layer address for addr.
func outsideKnows(s *rig.Scenario, addr netip.Addr) bool {
	return strings.Contains(s.Run(s.Outside, "ip neigh show to %s", addr), "lladdr")
}

// isAnnounced reports whether Node1 names a Service's address as its own when it looks for a client.
func isAnnounced(s *rig.Scenario, target rig.Target) bool {
	addr := target.AddrPort().Addr()
	s.Ask(s.Outside, target) // so that Outside need not look for the node, which would spare the node its question
	s.Run(s.Outside, "ip neigh flush to %s", addr)
	s.Run(s.Node1.Host, "ip neigh flush to %s", s.Outside.Addrs.In(target.Family))
	s.Ask(s.Outside, target)
	return outsideKnows(s, addr)
}

// isAnswered reports whether some node answers when Outside looks for an address on its own link.
func isAnswered(s *rig.Scenario, target rig.Target) bool {
	addr := target.AddrPort().Addr()
	s.Run(s.Outside, "ip neigh flush to %[1]s; ip route add %[1]s dev eth0", addr)
	defer s.Run(s.Outside, "ip neigh flush to %[1]s; ip route del %[1]s dev eth0", addr)
	s.Try(s.Outside, target)
	return outsideKnows(s, addr)
}

func TestOtherModesKeepServiceAddressesOutOfARP(t *testing.T) {
	s := rig.Begin(t)
	restoreARPAtEnd(s, s.Node1)
	floating := rig.Addrs{V4: netip.MustParseAddr("192.0.2.210")}.At(rig.BackendPort)
	s.RunAtEnd(s.Node1.Host, "ip addr del %s/32 dev lo", floating.Addrs.V4)
	s.Run(s.Node1.Host, "ip addr add %s/32 dev lo", floating.Addrs.V4)
	old := balancerOf(s, "old", s.PodA)
	s.Apply(old)
	waitBalancerBound(s, s.Node1, old)
	if !isAnswered(s, old.LoadBalancerIP()) || !isAnnounced(s, old.LoadBalancerIP()) {
		t.Fatal("in the mode ipvs, the node must both answer for the address and announce it")
	}
	held := s.HoldPaths(rig.From(s.Client, old.ClusterIP()).Reaches(s.PodA), rig.From(s.Node1.Host, old.LoadBalancerIP()).Reaches(s.PodA))

	s.Start(s.Node1, rig.Mode(""))
	defer s.Stop(s.Node1)
	added := balancerOf(s, "added", s.PodA)
	s.Apply(added)
	waitBalancerBound(s, s.Node1, added)

	s.Keeps(held)
	for _, target := range append(added.LoadBalancerIP().BothFamilies(), old.LoadBalancerIP()) {
		if isAnswered(s, target) {
			t.Errorf("the node answers for %s", target)
		}
		if isAnnounced(s, target) {
			t.Errorf("the node announces %s", target)
		}
	}
	if !isAnswered(s, floating) {
		t.Error("the node no longer answers for its own address on lo")
	}
	s.Expect(rig.From(s.Node1.Host, added.ClusterIP()).Reaches(s.PodA), rig.From(s.Outside, added.LoadBalancerIP()).Reaches(s.PodA))
}

func TestNFTablesModeServesNodePortsOnThePrimaryAddress(t *testing.T) {
	s := rig.BeginBare(t)
	restoreARPAtEnd(s, s.Node2)
	public := addFloatingAddress(s, s.Node2, "202")
	web := balancerOf(s, "web", s.PodA)
	s.Apply(web)

	s.Start(s.Node2, rig.Mode("nftables"))

	s.Logs(s.Node2, "Running IPVS, with the defaults of kube-proxy's nftables mode")
	nodePort := web.NodePort(s.Node2)
	s.Expect(rig.From(s.Outside, nodePort).Reaches(s.PodA), rig.From(s.Outside, public.At(nodePort.Port)).Refused())
	if mode := string(s.Responds(s.Node2.Host, rig.Loopback.At(rig.MetricsPort), "/proxyMode", http.StatusOK)); mode != "ipvs" {
		t.Errorf("/proxyMode says %q, want ipvs", mode)
	}
}

func TestCheckServicesReadsTheClustersMode(t *testing.T) {
	s := rig.BeginBare(t)
	s.Apply(s.Service("local").WithEndpoints(rig.Ready(s.FarA)).With(policyInternalLocal))
	check := func(args ...string) rig.Exit {
		return s.Exec(s.Node2, rig.OnlyArguments(append([]string{"check", "services"}, args...)...))
	}
	setMode := func(mode string) {
		s.ApplyObjects(&corev1.ConfigMap{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "kube-proxy"},
			Data:       map[string]string{"config.conf": strings.Replace(readText(t, "testdata/kubeadm-1.34.yaml"), "mode: ipvs", "mode: "+mode, 1)},
		})
	}
	asAdmin := "--kubeconfig=" + adminKubeconfig()
	const listed = `warn +Service +default/local: internalTrafficPolicy is Local`

	wantExit(t, check(asAdmin), 0, `warn +config +.*no ConfigMap.*--proxy-mode`, `than under kube-proxy's iptables mode`)
	setMode("ipvs")
	wantExit(t, check(asAdmin), 0, `ok +config +ConfigMap kube-system/kube-proxy`, listed, `1 of \d+ .*kube-proxy's IPVS mode`)
	setMode("nftables")
	wantExit(t, check(asAdmin), 0, `ok +Services +0 of \d+ .*kube-proxy's nftables mode`)
	wantExit(t, check(asAdmin, "--proxy-mode=ipvs"), 0, listed)
	wantExit(t, check(asProxy), 0, `warn +config +.*forbidden.*--proxy-mode`)
	setMode("ebpf")
	wantExit(t, check(asAdmin), 1, `ConfigMap kube-system/kube-proxy: mode: \\?"ebpf`)
}
