//go:build e2e

package e2e

import (
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestPodReachesItselfWhateverItsNodeName(t *testing.T) {
	s := rig.Begin(t)
	for name, nodeName := range map[string]*string{"no-name": nil, "unknown-node": new("elsewhere"), "other-node": &s.Node2.Name} {
		web := s.Service(name).DualStack().AsLoadBalancer().With(policyExternalLocal).WithEndpoints(rig.Ready(s.PodA))
		objects := web.Objects()
		for _, object := range objects {
			if slice, ok := object.(*discoveryv1.EndpointSlice); ok {
				slice.Endpoints[0].NodeName = nodeName
			}
		}
		s.ApplyObjects(objects...)
		waitBalancerBound(s, s.Node1, web)

		s.Expect(
			rig.From(s.PodA, web.ClusterIP()).Reaches(s.PodA).As(s.Node1.Host),
			rig.From(s.PodA, web.LoadBalancerIP()).Reaches(s.PodA).As(s.Node1.Host),
			rig.From(s.Client, web.ClusterIP()).Reaches(s.PodA).As(s.Client))
	}
}
