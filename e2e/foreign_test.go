//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// keepalived balances port 6443 of a floating address. This node has one such address, and is the backup for another.
func TestNeighboursVirtualServersOutlastAServicesOrphans(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	floating := addFloatingAddress(s, s.Node2, "200")
	theirs := []string{"192.0.2.200:6443", "[2001:db8::200]:6443", "192.0.2.201:6443", "[2001:db8::201]:6443"}
	s.Run(s.Node2.Host, "for a in '%s'; do ipvsadm -A -t $a -s rr; done", strings.Join(theirs, "' '"))
	wantTheirs := func(when string) {
		t.Helper()
		servers := s.Run(s.Node2.Host, "ipvsadm -Sn")
		for _, server := range theirs {
			if !strings.Contains(servers, server) {
				t.Fatalf("%s, %s is gone from\n%s", when, server, servers)
			}
		}
	}
	web := s.Service("web").DualStack().AsLoadBalancer().With(externalIPsOf(floating)).WithEndpoints(rig.Ready(s.FarA))
	s.Apply(web)
	s.Start(s.Node2)
	wantTheirs("after the first sync")

	s.Kill(s.Node2)
	s.Delete(web.Object())
	s.Start(s.Node2, auditingEvery(time.Second))
	if servers := matches(`-A .*(192\.0\.2\.|2001:db8::).*`, s.Run(s.Node2.Host, "ipvsadm -Sn")); len(servers) != len(theirs) {
		t.Errorf("on the node's network, want only the neighbour's virtual servers, got %q", servers)
	}

	// The audit that removes the stray has seen the others too.
	s.Run(s.Node2.Host, "ipvsadm -A -t 192.0.2.202:6443 -s rr; ipvsadm -A -t 172.17.0.1:80 -s rr")
	theirs = append(theirs, "192.0.2.202:6443")
	s.Eventually(func() error {
		if servers := s.Run(s.Node2.Host, "ipvsadm -Sn"); strings.Contains(servers, "172.17.0.1") {
			return fmt.Errorf("the stray is still in\n%s", servers)
		}
		return nil
	})
	wantTheirs("after an audit")
	wantExit(t, dump(s, s.Node2, "--diff"), 0, "in step")
	wantExit(t, dump(s, s.Node2, "192.0.2.201"), 0, "foreign")

	s.Stop(s.Node2)
	wantExit(t, s.Exec(s.Node2, rig.Flags("--cleanup")), 0, "Removed")
	wantTheirs("after --cleanup")
}
