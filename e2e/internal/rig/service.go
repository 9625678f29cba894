package rig

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// ServicePort is the port of a Service unless a scenario adds others.
const ServicePort = 80

// A Service builds a Service object and its EndpointSlices. It starts as an
// IPv4 ClusterIP Service with ServicePort in all three protocols and no
// endpoints. Its addresses and NodePort are shared with no other Service of the
// run, so no scenario meets the flows of an earlier one.
type Service struct {
	name                                  string
	clusterIP, externalIP, loadBalancerIP Addrs
	nodePort                              uint16

	families    []corev1.IPFamily
	kind        corev1.ServiceType
	ports       []port
	hasExternal bool
	edits       []func(*corev1.Service)
	endpoints   []Endpoint
}

type port struct {
	name            string
	protocol        corev1.Protocol
	number, backend int32
}

// Service starts to build a Service. Nothing is sent before Apply.
func (w *World) Service(name string) *Service {
	w.services++
	svc := &Service{
		name:           name,
		clusterIP:      parseAddrs("10.96.1.0", "fd00:96::100").plus(w.services),
		externalIP:     parseAddrs("198.51.100.0", "2001:db8:e:1::").plus(1 + w.services%254),
		loadBalancerIP: parseAddrs("203.0.113.0", "2001:db8:e:2::").plus(1 + w.services%254),
		nodePort:       uint16(30000 + w.services%2768),
		families:       []corev1.IPFamily{corev1.IPv4Protocol},
		kind:           corev1.ServiceTypeClusterIP,
	}
	for _, protocol := range Protocols {
		svc.WithPort(strings.ToLower(string(protocol)), protocol, ServicePort, BackendPort)
	}
	return svc
}

// DualStack gives the Service both families.
func (s *Service) DualStack() *Service { s.families = Families; return s }

// IPv6Only makes IPv6 the Service's only family.
func (s *Service) IPv6Only() *Service { s.families = []corev1.IPFamily{corev1.IPv6Protocol}; return s }

// AsNodePort gives ServicePort a NodePort.
func (s *Service) AsNodePort() *Service { s.kind = corev1.ServiceTypeNodePort; return s }

// AsLoadBalancer gives the Service a NodePort and a load-balancer IP.
func (s *Service) AsLoadBalancer() *Service { s.kind = corev1.ServiceTypeLoadBalancer; return s }

// WithExternalIP gives the Service an external IP.
func (s *Service) WithExternalIP() *Service { s.hasExternal = true; return s }

// WithPort adds a port. Its target port is a name, which only the slices resolve.
func (s *Service) WithPort(name string, protocol corev1.Protocol, number, backend int32) *Service {
	s.ports = append(s.ports, port{name, protocol, number, backend})
	return s
}

// WithAffinity turns on ClientIP affinity.
func (s *Service) WithAffinity(timeout time.Duration) *Service {
	return s.With(func(svc *corev1.Service) {
		svc.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
		svc.Spec.SessionAffinityConfig = &corev1.SessionAffinityConfig{
			ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: new(int32(timeout.Seconds()))},
		}
	})
}

// Annotated sets the annotation ipvs-proxy/NAME.
func (s *Service) Annotated(name, value string) *Service {
	return s.With(func(svc *corev1.Service) { metav1.SetMetaDataAnnotation(&svc.ObjectMeta, "ipvs-proxy/"+name, value) })
}

// With adds an edit of the finished Service object. Use it for fields that have no method here.
func (s *Service) With(edit func(*corev1.Service)) *Service {
	s.edits = append(s.edits, edit)
	return s
}

// WithEndpoints replaces the endpoints.
func (s *Service) WithEndpoints(endpoints ...Endpoint) *Service { s.endpoints = endpoints; return s }

// ClusterIP returns the target of the ClusterIP, over TCP and in the first family.
func (s *Service) ClusterIP() Target { return s.target(s.clusterIP, ServicePort) }

// ExternalIP is like ClusterIP, for the external IP.
func (s *Service) ExternalIP() Target { return s.target(s.externalIP, ServicePort) }

// LoadBalancerIP is like ClusterIP, for the load-balancer IP.
func (s *Service) LoadBalancerIP() Target { return s.target(s.loadBalancerIP, ServicePort) }

// NodePort is like ClusterIP, for the NodePort on a node.
func (s *Service) NodePort(node *Node) Target { return s.target(node.Addrs, s.nodePort) }

func (s *Service) target(addrs Addrs, port uint16) Target { return addrs.At(port).In(s.families[0]) }

// Objects returns the Service and its slices.
func (s *Service) Objects() []Object { return append([]Object{s.Object()}, s.slices()...) }

// Object returns the Service alone.
func (s *Service) Object() *corev1.Service {
	svc := &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: s.name},
		Spec:       corev1.ServiceSpec{Type: s.kind, IPFamilies: s.families},
	}
	if len(s.families) > 1 {
		svc.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	}
	for _, family := range s.families {
		svc.Spec.ClusterIPs = append(svc.Spec.ClusterIPs, s.clusterIP.In(family).String())
		if s.hasExternal {
			svc.Spec.ExternalIPs = append(svc.Spec.ExternalIPs, s.externalIP.In(family).String())
		}
		if balancer := &svc.Status.LoadBalancer; s.kind == corev1.ServiceTypeLoadBalancer {
			balancer.Ingress = append(balancer.Ingress, corev1.LoadBalancerIngress{IP: s.loadBalancerIP.In(family).String()})
		}
	}
	svc.Spec.ClusterIP = svc.Spec.ClusterIPs[0]
	for _, p := range s.ports {
		servicePort := corev1.ServicePort{Name: p.name, Protocol: p.protocol, Port: p.number, TargetPort: intstr.FromString(p.name)}
		if s.kind != corev1.ServiceTypeClusterIP && p.number == ServicePort {
			servicePort.NodePort = int32(s.nodePort)
		}
		svc.Spec.Ports = append(svc.Spec.Ports, servicePort)
	}
	for _, edit := range s.edits {
		edit(svc)
	}
	return svc
}

func (s *Service) slices() []Object {
	var slices []Object
	for _, family := range s.families {
		slices = append(slices, s.Slice(s.name+"-"+strings.ToLower(string(family)), family, s.endpoints...))
	}
	return slices
}

// Slice builds an EndpointSlice of the Service. Apply writes one slice for each family;
// Slice is for scenarios that need more.
func (s *Service) Slice(name string, family corev1.IPFamily, endpoints ...Endpoint) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		TypeMeta: metav1.TypeMeta{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: name,
			Labels: map[string]string{discoveryv1.LabelServiceName: s.name},
		},
		AddressType: discoveryv1.AddressType(family),
		Endpoints:   []discoveryv1.Endpoint{},
	}
	for _, p := range s.ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &p.name, Protocol: &p.protocol, Port: &p.backend})
	}
	for _, e := range endpoints {
		slice.Endpoints = append(slice.Endpoints, e.in(family))
	}
	return slice
}
