//go:build e2e

package e2e

import (
	"bytes"
	"net/http"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// The cluster is as Calico leaves it: no range says who is a pod.
func TestScrapeAddressAnswersOnlyTheCluster(t *testing.T) {
	const port = 9249
	s := rig.BeginBare(t)
	for _, node := range []*rig.Node{s.Node1, s.Node2} {
		object := node.Object()
		object.Spec.PodCIDR = ""
		object.Spec.PodCIDRs = nil
		s.Delete(node.Object()) // a Node's ranges cannot be changed
		s.ApplyObjects(object)
	}
	s.Apply(s.Service("prometheus").DualStack().WithEndpoints(rig.Ready(s.PodA)))
	addNeighbourTable(s, s.Node1, "chain cni { type nat hook postrouting priority 100; ip saddr %s masquerade; ip6 saddr %s masquerade; }",
		s.Client.Addrs.V4, s.Client.Addrs.V6)
	s.Start(s.Node2, rig.Config(func(c *rig.Configuration) { c.ClusterCIDR = "" }), rig.Flags("--metrics-scrape-address=[::]:9249"))

	for _, target := range s.Node2.Addrs.At(port).BothFamilies() {
		// The node, its own pod, another node's pod that is masqueraded, and one that is an endpoint.
		for _, client := range []*rig.Host{s.Node2.Host, s.FarClient, s.Client, s.PodA} {
			if body := s.Responds(client, target, "/metrics", http.StatusOK); !bytes.Contains(body, []byte("ipvs_proxy_build_info")) {
				t.Errorf("%s got no metrics:\n%.200s", client, body)
			}
		}
		if body := s.Responds(s.Outside, target, "/metrics", http.StatusForbidden); bytes.Contains(body, []byte("ipvs_proxy_")) {
			t.Errorf("an outside host got metrics:\n%.200s", body)
		}
	}
}
