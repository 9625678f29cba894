//go:build soak

package soak

import (
	"sync"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// TestLossyNetworkEjectsNothing rolls a Service whose remote pods are 200 ms away, with 2% of the packets lost each way.
func TestLossyNetworkEjectsNothing(t *testing.T) {
	c := newCluster(t)
	for device, netem := range map[string]string{"eth0": "delay 200ms loss 2%", "veth-farA": "loss 2%", "veth-farB": "loss 2%"} {
		c.Run(c.Node2.Host, "tc qdisc add dev %s root netem %s", device, netem)
		c.RunAtEnd(c.Node2.Host, "tc qdisc del dev %s root", device)
	}
	ejections := c.Metric(c.Node1, "ipvs_proxy_ejections_total")
	probes := c.Metric(c.Node1, "ipvs_proxy_outlier_probes_total")

	// These clients give up soon, so each loss leaves a connection unanswered for good.
	end := time.Now().Add(*duration / 3)
	var clients sync.WaitGroup
	defer clients.Wait()
	for _, target := range []rig.Target{c.web.ClusterIP(), c.web.ClusterIP().UDP(), c.web.ClusterIP().IPv6(), c.web.ClusterIP().UDP().IPv6()} {
		clients.Go(func() {
			for ; time.Now().Before(end) && !t.Failed(); time.Sleep(100 * time.Millisecond) {
				c.Try(c.Client, target)
			}
		})
	}
	updates := 0
	for ; time.Now().Before(end); updates++ {
		c.SetEndpoints(c.web, append(as(rig.Ready, c.current), as(rig.Ready, c.next)...)...)
		c.SetEndpoints(c.web, append(as(rig.Terminating, c.current), as(rig.Ready, c.next)...)...)
		c.SetEndpoints(c.web, as(rig.Ready, c.next)...)
		c.current, c.next = c.next, c.current
		time.Sleep(2 * time.Second) // so that a check can end before its endpoint goes
	}

	ejections = c.Metric(c.Node1, "ipvs_proxy_ejections_total") - ejections
	probes = c.Metric(c.Node1, "ipvs_proxy_outlier_probes_total") - probes
	t.Logf("%d rolling updates, %v probes, %v ejections", updates, probes, ejections)
	if ejections > 0 || probes == 0 {
		t.Error("want probes, and no ejection")
	}
}
