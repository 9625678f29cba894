//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// Other programs, kube-proxy among them, find these objects by name.
func TestKernelObjectsHaveKubeProxyNames(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().AsLoadBalancer().WithExternalIP().WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)

	cluster := web.ClusterIP().Addrs
	external := web.ExternalIP().Addrs
	balancer := web.LoadBalancerIP().Addrs
	pod := s.PodA.Addrs
	nodePort := web.NodePort(s.Node1).Port
	state := strings.Join(strings.Fields(s.KernelState(s.Node1)), " ") + " "
	for _, want := range []string{
		fmt.Sprintf("kube-ipvs0 inet %s/32", cluster.V4),
		fmt.Sprintf("kube-ipvs0 inet %s/32", external.V4),
		fmt.Sprintf("kube-ipvs0 inet6 %s/128", balancer.V6),
		fmt.Sprintf("add KUBE-CLUSTER-IP %s,tcp:80", cluster.V4),
		fmt.Sprintf("add KUBE-6-CLUSTER-IP %s,sctp:80", cluster.V6),
		fmt.Sprintf("add KUBE-EXTERNAL-IP %s,udp:80", external.V4),
		fmt.Sprintf("add KUBE-LOAD-BALANCER %s,tcp:80", balancer.V4),
		fmt.Sprintf("add KUBE-NODE-PORT-TCP %d", nodePort),
		fmt.Sprintf("add KUBE-6-NODE-PORT-UDP %d", nodePort),
		fmt.Sprintf("add KUBE-NODE-PORT-SCTP-HASH %s,sctp:%d", s.Node1.Addrs.V4, nodePort),
		fmt.Sprintf("add KUBE-LOOP-BACK %s,tcp:8080,%[1]s", pod.V4),
		fmt.Sprintf("add KUBE-IPVS-IPS %s", cluster.V4),
	} {
		if !strings.Contains(state, want+" ") {
			t.Errorf("the kernel lacks %q", want)
		}
	}
}

func TestRulesDoNotGrowWithServices(t *testing.T) {
	s := rig.Begin(t)
	const listRules = "nft --stateless --terse list table ip ipvs-proxy; nft --stateless --terse list table ip6 ipvs-proxy"
	before := s.Run(s.Node1.Host, listRules)

	s.Apply(
		s.Service("web").DualStack().AsLoadBalancer().WithExternalIP().WithEndpoints(rig.Ready(s.PodA)),
		s.Service("empty").DualStack().AsNodePort(),
	)

	if after := s.Run(s.Node1.Host, listRules); after != before {
		t.Errorf("the rules changed from\n%s\nto\n%s", before, after)
	}
}

func TestDeletingWhatIsAlreadyGone(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	s.Run(s.Node1.Host, `
		ipvsadm -D -t %[1]s:80
		ipset del KUBE-CLUSTER-IP %[1]s,tcp:80
		ip address del %[1]s/32 dev kube-ipvs0`, web.ClusterIP().Addrs.V4)

	s.Delete(web.Object())
	wantNoTrace(t, s, web)

	s.Apply(web)
	s.Reaches(s.Outside, web.ClusterIP(), s.PodA)
}
