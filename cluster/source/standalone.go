package source

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// ConvertService converts one Service and its slices as a Source would, for a caller that has read them itself. The
// Service may be one that is not applied yet: a missing ClusterIP is no problem.
func ConvertService(in *corev1.Service, inSlices []*discoveryv1.EndpointSlice) (*cluster.Service, []*cluster.Slice) {
	var c converter
	unallocated := in.Spec.ClusterIP == "" && len(in.Spec.ClusterIPs) == 0
	if unallocated {
		in = in.DeepCopy()
		in.Spec.ClusterIP = "192.0.2.1" // any valid address keeps the converter from reporting that there is none
	}
	service := c.service(in)
	if unallocated {
		service.ClusterIPs = nil
	}
	var endpointSlices []*cluster.Slice
	for _, inSlice := range inSlices {
		if slice := c.slice(inSlice); slice != nil {
			endpointSlices = append(endpointSlices, slice)
		}
	}
	return service, endpointSlices
}
