//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// This file's name makes it the first scenario: no later one finds a kernel without modules.
func TestColdKernelIsPreparedByInitOnly(t *testing.T) {
	s := rig.BeginCold(t)
	slept := filepath.Join(t.TempDir(), "slept")
	requests := filepath.Join(t.TempDir(), "requests")
	s.SetSysctl(s.Node2.Host, "net.ipv6.conf.default.disable_ipv6", "1")

	// One module, which loads in the middle of an nftables transaction, comes from a slow disk.
	// The kernel asks for it again each time that it replays the transaction.
	s.OnModuleRequest(fmt.Sprintf(`case $3 in nft-chain-*-nat) [ -e %[1]s ] || { sleep 11; touch %[1]s; };; esac; exec /sbin/modprobe "$@"`, slept))
	prepare := s.LaunchBeside(s.Node2, rig.Flags("--init-only"))
	s.Eventually(func() error { _, err := os.Stat(slept); return err })
	wantExit(t, s.ExitOf(prepare), 0, "Still waiting for the kernel", "The node is prepared")

	// From here on no module can be loaded, as for a container under SELinux.
	s.OnModuleRequest(fmt.Sprintf(`echo "$3" >>%s; exit 1`, requests))
	s.Run(s.Node2.Host, `for family in ip ip6; do
			echo "table $family filter {
				chain INPUT { type filter hook input priority 0; }
				chain FORWARD { type filter hook forward priority 0; }
			}"
		done | nft -f -`)
	web := balancerOf(s, "web", s.PodA).Annotated("scheduler", "sed")
	s.Apply(web)
	s.Start(s.Node2, rig.Confined())

	s.Expect(rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodA), rig.From(s.Outside, web.NodePort(s.Node2)).Reaches(s.PodA))
	if got := s.VirtualServer(s.Node2, web.ClusterIP().In(corev1.IPv6Protocol)).SchedName; got != "sed" {
		t.Errorf("the scheduler is %s, want sed", got)
	}
	wantExit(t, s.Exec(s.Node2, rig.Confined(), rig.Subcommand("check")), 0, `ok +IPv6`, `ok +conntrack`, `ok +sockets`)
	if asked, err := os.ReadFile(requests); !os.IsNotExist(err) {
		t.Errorf("after --init-only the kernel still asked for modules (%v):\n%s", err, asked)
	}
}
