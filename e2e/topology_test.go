//go:build e2e

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func hintedEndpoint(h *rig.Host, zone, node string) rig.Endpoint {
	endpoint := rig.Ready(h)
	endpoint.Hints = &discoveryv1.EndpointHints{ForZones: []discoveryv1.ForZone{{Name: zone}}}
	if node != "" {
		endpoint.Hints.ForNodes = []discoveryv1.ForNode{{Name: node}}
	}
	return endpoint
}

func TestTopologyHints(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web")
	want := func(backends ...*rig.Host) {
		t.Helper()
		s.Expect(
			rig.From(s.Client, web.ClusterIP()).Reaches(backends...),
			rig.From(s.Node1.Host, web.ClusterIP()).Reaches(backends...),
			rig.From(s.Outside, web.NodePort(s.Node1)).Reaches(backends...))
	}
	moveTo := func(zone string) {
		node := s.Node1.Object()
		node.Labels[corev1.LabelTopologyZone] = zone
		s.ApplyObjects(node)
	}

	s.Apply(web.WithEndpoints(hintedEndpoint(s.PodA, "zone-of-node1", ""), hintedEndpoint(s.FarA, "east", "")))
	want(s.PodA)
	moveTo("east")
	want(s.FarA)
	moveTo("nowhere")
	want(s.PodA, s.FarA)

	// A hint for the node beats one for its zone.
	s.SetEndpoints(web, hintedEndpoint(s.PodA, "east", "node1"), hintedEndpoint(s.FarA, "nowhere", "node2"))
	want(s.PodA)
	s.SetEndpoints(web, hintedEndpoint(s.PodA, "nowhere", "node1"), rig.Ready(s.FarA))
	want(s.PodA, s.FarA)
}
