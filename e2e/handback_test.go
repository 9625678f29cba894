//go:build e2e

package e2e

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
	"github.com/ipvs-proxy/ipvs-proxy/host"
)

// otherModes lists the modes of kube-proxy, besides IPVS, that start on this kernel.
func otherModes() []string {
	if version.MustParseGeneric(host.KernelRelease()).LessThan(version.MajorMinor(5, 13)) {
		return []string{"iptables"}
	}
	return []string{"iptables", "nftables"}
}

// beginForOtherMode starts a scenario that runs one of otherModes on Node2.
// The iptables mode turns route_localnet on, so the end of the scenario restores that sysctl.
func beginForOtherMode(t *testing.T) *rig.Scenario {
	t.Helper()
	s := rig.BeginBare(t)
	s.SetSysctl(s.Node2.Host, "net.ipv4.conf.all.route_localnet", "0")
	return s
}

func TestHandBackToAnotherMode(t *testing.T) {
	rig.Slow(t)
	for _, mode := range otherModes() {
		t.Run(mode, func(t *testing.T) {
			s := beginForOtherMode(t)
			web := balancerOf(s, "web", s.PodA)
			s.Apply(web)
			restoreARPAtEnd(s, s.Node2)
			s.Start(s.Node2, rig.Mode(mode))
			var flows []*rig.Flow
			for _, family := range rig.Families {
				flows = append(flows,
					s.Hold(s.FarClient, web.ClusterIP().UDP().In(family), s.PodA),
					s.Hold(s.Outside, web.NodePort(s.Node2).UDP().In(family), s.PodA))
			}
			command := []rig.Option{rig.Subcommand("hand-back"), rig.Flags("--drain-timeout=1s")}
			handBack := s.LaunchBeside(s.Node2, command...)
			s.Stop(s.Node2)
			s.LogsOf(handBack, "has not written its rules")

			// Only kube-proxy can know of the new endpoint.
			s.SetEndpoints(web, rig.Ready(s.PodB))
			s.Launch(s.Node2, rig.KubeProxy(mode))
			s.MovesTo(s.PodB, flows...)
			wantExit(t, s.ExitOf(handBack), 0, "kube-proxy now serves this node")

			s.Expect(rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodB), rig.From(s.Outside, web.NodePort(s.Node2)).Reaches(s.PodB))
			if left := matches(`(?im).*ipvs.proxy.*|.*kube-ipvs0.*|^create KUBE-.*|^-A .*`, s.KernelState(s.Node2)); len(left) > 0 {
				t.Errorf("hand-back has left %q", left)
			}

			// The node is now like one that never ran ipvs-proxy. kube-proxy's rules have no fixed order.
			before := matches(".+", s.KernelState(s.Node2))
			wantExit(t, s.Exec(s.Node2, command...), 0, "kube-proxy now serves this node")
			if diff := cmp.Diff(before, matches(".+", s.KernelState(s.Node2))); diff != "" {
				t.Errorf("a second hand-back has changed the node (-before +after):\n%s", diff)
			}
		})
	}
}

func TestHandBackLeavesTheIPTablesModesLegacyChains(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	s.SetSysctl(s.Node2.Host, "net.ipv4.conf.all.route_localnet", "0") // to undo the iptables mode's change
	web := balancerOf(s, "web", s.PodA)
	s.Apply(web)
	s.Start(s.Node2)
	s.Start(s.Node2, rig.KubeProxy("iptables"), rig.LegacyIPTables())

	wantExit(t, s.Exec(s.Node2, rig.Subcommand("hand-back"), rig.Flags("--drain-timeout=1s")), 0, "kube-proxy now serves this node")
	s.Stop(s.Node2) // so that it puts nothing back
	s.Expect(rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodA), rig.From(s.Outside, web.NodePort(s.Node2)).Reaches(s.PodA))
}
