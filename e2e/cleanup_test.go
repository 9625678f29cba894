//go:build e2e

package e2e

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestCleanupRemovesOursAndNothingElse(t *testing.T) {
	excluding := rig.Config(func(c *rig.Configuration) { c.IPVS.ExcludeCIDRs = []string{"172.16.0.0/24"} })
	noAPIServer := rig.Config(func(c *rig.Configuration) { c.ClientConnection.Kubeconfig = "/etc/absent.conf" })
	for name, options := range map[string][]rig.Option{
		"ipvs-proxy": {excluding},
		"kube-proxy": {excluding, rig.KubeProxy("ipvs")},
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.BeginBare(t)
			web := balancerOf(s, "web", s.FarA)
			s.Apply(web)
			addNeighbourChains(s)
			s.Run(s.Node2.Host, "ipvsadm -A -t 172.16.0.1:80 -s rr; ipvsadm -A -f 7 -s rr; ipset create KUBE-ROUTER-PODS hash:ip")
			servers := matches(`(?m)^(-A|create) .*`, s.KernelState(s.Node2))
			s.Start(s.Node2, options...)
			flow := s.Hold(s.FarClient, web.ClusterIP(), s.FarA)
			wantExit(t, s.Exec(s.Node2, rig.Flags("--cleanup")), 1, name+" runs .*stop it first")
			s.StaysOn(s.FarA, flow)
			s.Stop(s.Node2)

			// The neighbour's virtual server is not excluded here: it stays because it is no Service's.
			for range 2 {
				wantExit(t, s.Exec(s.Node2, noAPIServer, rig.Flags("--cleanup")), 0, "Removed")
				state := s.KernelState(s.Node2)
				if diff := cmp.Diff(servers, matches(`(?m)^(-A|create) .*`, state)); diff != "" {
					t.Errorf("virtual servers and sets (-the neighbours' +left):\n%s", diff)
				}
				if left := append(matches(`(?i).*ipvs.proxy.*`, state), kubeProxyRules(s)...); len(left) > 0 {
					t.Errorf("rules are left: %q", left)
				}
				wantNeighbourChains(t, state)
			}
			if strings.Contains(s.Run(s.Node2.Host, "ip -brief link"), "kube-ipvs0") {
				t.Error("kube-ipvs0 is left")
			}
		})
	}
}

func TestCleanupNamesASetThatANeighbourHolds(t *testing.T) {
	const rule = "INPUT -m set --match-set KUBE-CLUSTER-IP dst,dst"
	s := rig.BeginBare(t)
	s.Run(s.Node2.Host, "ipset create KUBE-CLUSTER-IP hash:ip,port; ipset create KUBE-EXTERNAL-IP hash:ip,port; iptables-nft -A "+rule)

	wantExit(t, s.Exec(s.Node2, rig.Flags("--cleanup")), 1, "still use the ipsets KUBE-CLUSTER-IP[;:]")

	s.Run(s.Node2.Host, "iptables-nft -D "+rule)
	wantExit(t, s.Exec(s.Node2, rig.Flags("--cleanup")), 0, "Removed")
	if sets := s.Run(s.Node2.Host, "ipset list -name"); sets != "" {
		t.Errorf("sets are left: %s", sets)
	}
}

func TestCleanupThatIsInterruptedWhileAskingRemovesNothing(t *testing.T) {
	s := rig.BeginBare(t)
	s.Run(s.Node2.Host, "ip link add kube-ipvs0 type dummy")
	var silent *net.TCPListener
	metrics := net.TCPAddrFromAddrPort(rig.Loopback.At(rig.MetricsPort).AddrPort())
	if err := s.Node2.Do(func() (err error) { silent, err = net.ListenTCP("tcp", metrics); return err }); err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	s.Launch(s.Node2, rig.Flags("--cleanup"))
	_ = silent.SetDeadline(time.Now().Add(time.Minute)) // fails only once closed
	question, err := silent.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer question.Close()

	wantExit(t, s.Stop(s.Node2), 1, "nothing was removed")

	if !strings.Contains(s.Run(s.Node2.Host, "ip -brief link"), "kube-ipvs0") {
		t.Error("kube-ipvs0 is gone")
	}
}
