package rig

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
)

// Apply writes Services and their slices to the API server, and waits until the
// running proxies have caught up.
func (s *Scenario) Apply(services ...*Service) {
	s.t.Helper()
	var objects []Object
	for _, svc := range services {
		objects = append(objects, svc.Objects()...)
	}
	s.ApplyObjects(objects...)
}

// SetEndpoints is like Apply, but rewrites only the slices of a Service.
func (s *Scenario) SetEndpoints(svc *Service, endpoints ...Endpoint) {
	s.t.Helper()
	s.ApplyObjects(svc.WithEndpoints(endpoints...).slices()...)
}

// ApplyObjects is like Apply, for any objects. The writes are undone when the scenario ends.
func (s *Scenario) ApplyObjects(objects ...Object) {
	s.t.Helper()
	for _, object := range objects {
		s.touched[pathOf(object)] = object
		s.check(s.api.apply(s.t.Context(), object))
	}
	s.Sync()
}

// DryRun has the API server validate a Service without storing it, and returns the server's error.
func (s *Scenario) DryRun(svc *Service) error {
	object := svc.Object()
	return send(s.t.Context(), s.api.patch(object).Param("dryRun", metav1.DryRunAll), object)
}

// Delete deletes objects and waits for the proxies. Deleting a Service does not delete its EndpointSlices.
func (s *Scenario) Delete(objects ...Object) {
	s.t.Helper()
	for _, object := range objects {
		s.touched[pathOf(object)] = object
		s.check(s.api.delete(s.t.Context(), object))
	}
	s.Sync()
}

// restore puts an object back as it is between scenarios.
func (s *Scenario) restore(object Object) error {
	if _, isNode := object.(*corev1.Node); isNode {
		for _, node := range s.nodes() {
			if node.Name == object.GetName() {
				return s.api.apply(context.Background(), node.Object())
			}
		}
	}
	return s.api.delete(context.Background(), object)
}

// Object returns the Node object as it is between scenarios.
func (n *Node) Object() *corev1.Node {
	return &corev1.Node{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: map[string]string{corev1.LabelTopologyZone: "zone-of-" + n.Name}},
		Spec:       corev1.NodeSpec{PodCIDR: split(n.podCIDRs)[0], PodCIDRs: split(n.podCIDRs)},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
			{Type: corev1.NodeInternalIP, Address: n.Addrs.V4.String()},
			{Type: corev1.NodeInternalIP, Address: n.Addrs.V6.String()},
		}},
	}
}

// Events returns the Events that the API server holds about a Service.
func (s *Scenario) Events(svc *Service) []corev1.Event {
	s.t.Helper()
	object := svc.Object()
	body, err := s.api.rest.Get().AbsPath("/api/v1/namespaces", object.Namespace, "events").
		Param("fieldSelector", "involvedObject.kind=Service,involvedObject.name="+object.Name).DoRaw(s.t.Context())
	s.check(err)
	var list corev1.EventList
	s.check(json.Unmarshal(body, &list))
	return list.Items
}

// WithoutAPIServer kills the API server, calls f, and starts the API server again.
func (s *Scenario) WithoutAPIServer(f func()) {
	s.t.Helper()
	s.check(controlplane.Request(s.t.Context(), controlplane.StopAPIServer))
	defer func() { s.check(controlplane.Request(s.t.Context(), controlplane.StartAPIServer)) }()
	f()
}
