//go:build e2e

package e2e

import (
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

var ipvsSysctls = []string{"net.ipv4.vs.conntrack", "net.ipv4.vs.expire_nodest_conn", "net.ipv4.vs.expire_quiescent_template"}

func TestStartWithKubeadmConfig(t *testing.T) {
	s := rig.BeginBare(t)
	sysctls := append([]string{"net.ipv4.ip_forward"}, ipvsSysctls...)
	for _, name := range sysctls {
		s.SetSysctl(s.Node2.Host, name, "0")
	}
	web := s.Service("web").WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA))
	s.Apply(web)

	s.Start(s.Node2, rig.ConfigFile("testdata/kubeadm-1.34.yaml"))
	s.Reaches(s.FarClient, web.ClusterIP(), s.PodA, s.FarA)
	for _, name := range sysctls {
		if got := s.Sysctl(s.Node2.Host, name); got != "1" {
			t.Errorf("%s = %s, want 1", name, got)
		}
	}
}

func TestStartFailsWithOneLineAndChangesNothing(t *testing.T) {
	for name, fault := range map[string]struct {
		option rig.Option
		status int
		says   string
	}{
		"unknown scheduler": {rig.Config(func(c *rig.Configuration) { c.IPVS.Scheduler = "nosuch" }), 1, "nosuch"},
		"an unknown mode":   {rig.Mode("userspace"), 1, "userspace"},
		"bad value":         {rig.Config(func(c *rig.Configuration) { c.ClusterCIDR = "10.244.0.0/99" }), 1, "clusterCIDR"},
		"missing config":    {rig.ConfigFile("/etc/absent.yaml"), 1, "/etc/absent.yaml"},
		"no privilege":      {rig.Unprivileged(), 1, "NET_ADMIN"},
		"unknown flag":      {rig.Flags("--no-such-flag"), 2, "no-such-flag"},
		"two actions":       {rig.OnlyArguments("hand-back", "--init-only"), 2, "hand-back cannot be combined with --init-only"},
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.BeginBare(t)
			for _, name := range ipvsSysctls {
				s.SetSysctl(s.Node2.Host, name, "0")
			}

			s.Launch(s.Node2, fault.option)
			exit := s.WaitExit(s.Node2)

			lines := regexp.MustCompile(`(?m)^ipvs-proxy: .*`).FindAllString(exit.Output, -1)
			if exit.Status != fault.status || len(lines) != 1 || !regexp.MustCompile(fault.says).MatchString(lines[0]) {
				t.Errorf("exit status %d with %q, want %d with one line that names %q", exit.Status, lines, fault.status, fault.says)
			}
			if state := s.KernelState(s.Node2); state != "" {
				t.Errorf("the kernel is no longer empty:\n%s", state)
			}
			for _, name := range ipvsSysctls {
				if s.Sysctl(s.Node2.Host, name) != "0" {
					t.Errorf("%s was changed", name)
				}
			}
		})
	}
}

func TestStartWaitsForItsNode(t *testing.T) {
	s := rig.BeginBare(t)
	web := s.Service("web").WithEndpoints(rig.Ready(s.FarA))
	s.Apply(web)
	s.Delete(s.Node2.Object())

	s.Launch(s.Node2)
	s.Logs(s.Node2, `(?i)waiting for .*node`)
	s.Dropped(s.FarClient, web.ClusterIP())

	s.ApplyObjects(s.Node2.Object())
	s.WaitReady(s.Node2)
	s.Reaches(s.FarClient, web.ClusterIP(), s.FarA)
}

func TestStartWithoutAPIServerKeepsTheKernel(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").AsNodePort().WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	s.Stop(s.Node1)
	before := s.KernelState(s.Node1)
	// The sysctls do not wait for the API server, which a conntrack table that is too small keeps out of reach.
	s.SetSysctl(s.Node1.Host, "net.ipv4.vs.expire_nodest_conn", "0")

	s.WithoutAPIServer(func() {
		s.Launch(s.Node1)
		s.Logs(s.Node1, "connection refused")
		s.Logs(s.Node1, "expire_nodest_conn=1")
		s.Reaches(s.Client, web.ClusterIP(), s.PodA)
		if diff := cmp.Diff(before, s.KernelState(s.Node1)); diff != "" {
			t.Errorf("the kernel changed (-before +after):\n%s", diff)
		}
	})

	s.WaitReady(s.Node1)
	s.Reaches(s.Client, web.ClusterIP(), s.PodA)
}

func TestSIGTERMLeavesTrafficFlowing(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").AsNodePort().WithEndpoints(rig.Ready(s.FarA))
	s.Apply(web)
	flow := s.Hold(s.Client, web.ClusterIP(), s.FarA)

	if exit := s.Stop(s.Node1); exit.Status != 0 {
		t.Errorf("exit status %d, want 0", exit.Status)
	}
	s.StaysOn(s.FarA, flow)
	s.Reaches(s.Outside, web.NodePort(s.Node1), s.FarA)
}
