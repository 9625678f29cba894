//go:build kernel

package node

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

// withoutXtablesLock removes the node's lock file, and gives iptables another, or it would make that one anew.
func withoutXtablesLock(t *testing.T) {
	t.Setenv("XTABLES_LOCKFILE", filepath.Join(t.TempDir(), "xtables.lock"))
	testutil.Run(t, "rm -f /run/xtables.lock")
	t.Cleanup(func() { testutil.Run(t, "touch /run/xtables.lock") })
}

func TestFollowingTheAdviceEndsIt(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	withoutXtablesLock(t)
	testutil.Run(t, `for set in CLUSTER-IP LOAD-BALANCER EXTERNAL-IP EXTERNAL-IP-LOCAL; do
		ipset create KUBE-$set hash:ip,port; ipset create KUBE-6-$set hash:ip,port family inet6; done`)
	for program, pods := range map[string]string{"iptables-legacy": "10.244.0.0/16", "ip6tables-legacy": "fd00:244::/32"} {
		run := func(line string) string { return testutil.Run(t, strings.ReplaceAll(line, "%", program)) }
		run("% -N KUBE-FIREWALL")
		for _, fault := range []string{
			"% -t nat -N KUBE-SERVICES; % -t nat -N KUBE-NODE-PORT; % -t nat -A OUTPUT -m comment --comment 'service portals' -j KUBE-SERVICES",
			"% -t nat -N KUBE-NODEPORTS; % -t nat -N KUBE-SVC-AAAAAAAAAAAAAAAA; % -t nat -A KUBE-NODEPORTS -j KUBE-SVC-AAAAAAAAAAAAAAAA",
			"% -P INPUT DROP",
		} {
			if lines := LegacyAdvice(); len(lines) != 0 {
				t.Fatalf("before %s: advice %q", fault, lines)
			}
			run(fault)
			lines := LegacyAdvice()
			if len(lines) != 1 {
				t.Fatalf("after %s: advice %q, want one line", fault, lines)
			}
			_, command, _ := strings.Cut(lines[0], " with: ")
			testutil.Run(t, "POD_CIDR="+pods+"; "+command)
		}
		lines := LegacyAdvice()
		left := run("%-save | grep KUBE | grep -v match-set")
		if len(lines) != 0 || left != ":KUBE-FIREWALL - [0:0]" {
			t.Errorf("%s: advice %q, and left %q", program, lines, left)
		}
	}
}
