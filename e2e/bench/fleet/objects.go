// Package fleet is the benchmark's Services, and a light client that writes them.
package fleet

import (
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The shape of the cluster.
const (
	MaxServices = 50_000
	BackendPort = 8080
	NodeName    = "node1"
	NodeIP      = "192.0.2.11"
	PodCIDR     = "10.244.1.0/24"
	BackendCIDR = "10.128.0.0/11"
)

const (
	shardLabel = "bench/shard" // lets Services and Nodes be deleted in parallel
	stateLabel = "bench/state" // "changed" or "extra" on what a job leaves behind
	shards     = 8
)

// A Service is a Service's number, from 0.
type Service int

// The Services that a step adds to the cluster for itself.
const (
	Big Service = MaxServices + iota
	UDP
	Outlier // has outlier detection
	Direct  // has direct server return, on DirectIP
	OnePort
	FirstRange // has a range of 10,000 ports, which includes BackendPort
	Range      // has the same range
	SmallShare // gives Canary its share
	BigShare   // does the same
	Offloaded  // has offload
)

// The series of Services that a step adds for itself.
const (
	// FirstSpread is the first of SpreadServices Services with outlier detection.
	FirstSpread    Service = MaxServices + 100
	SpreadServices         = 100
	// FirstNodePort and every later Service also have a UDP port, and are of the type NodePort.
	FirstNodePort = FirstSpread + SpreadServices
)

// CanaryPercent is the share of Canary.
const CanaryPercent = 10

// Canary is the endpoint that has a share in the Services SmallShare and BigShare.
var Canary = netip.MustParseAddr("10.149.0.1")

// DirectIP is the external IP of the Service Direct.
const DirectIP = "203.0.113.90"

// EdgeNodes is how many nodes serve the Service Direct.
const EdgeNodes = 3

// An EdgeNode is one of the nodes that serve the Service Direct. They are numbered from 1.
type EdgeNode int

// Name returns the name of the Node object.
func (n EdgeNode) Name() string { return fmt.Sprint("edge", int(n)) }

// Addr returns the node's address on the API server's network.
func (n EdgeNode) Addr() string { return fmt.Sprint("192.0.2.", 20+int(n)) }

// Pod returns the i-th address of the node's podCIDR.
func (n EdgeNode) Pod(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 245, byte(n), byte(i)}) }

// Name is the name of the Service, and of its first slice.
func (s Service) Name() string { return fmt.Sprint("svc-", int(s)) }

// Addr returns the ClusterIP and port.
func (s Service) Addr() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 96, byte(16 + s/250), byte(1 + s%250)}), 80)
}

// Endpoints returns the five endpoints that the Service starts with.
func (s Service) Endpoints() []netip.Addr {
	addrs := make([]netip.Addr, 5)
	for k := range addrs {
		addrs[k] = netip.AddrFrom4([4]byte{10, byte(128 + k), byte(s / 250), byte(1 + s%250)})
	}
	return addrs
}

// Spare returns the i-th address that no Service starts with.
func Spare(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 150, byte(i / 250), byte(1 + i%250)})
}

func (s Service) protocol() corev1.Protocol {
	if s == UDP {
		return corev1.ProtocolUDP
	}
	return corev1.ProtocolTCP
}

func (s Service) meta(name string) metav1.ObjectMeta {
	labels := map[string]string{shardLabel: fmt.Sprint(int(s) % shards)}
	if s >= MaxServices {
		labels[stateLabel] = "extra"
	}
	return metav1.ObjectMeta{Name: name, Labels: labels}
}

func (s Service) object() *corev1.Service {
	meta := s.meta(s.Name())
	if s == Offloaded {
		meta.Annotations = map[string]string{"ipvs-proxy/offload": "true"}
	}
	if s == Outlier || s >= FirstSpread && s < FirstSpread+SpreadServices {
		meta.Annotations = map[string]string{"ipvs-proxy/outlier-detection": "true"}
	}
	if s == FirstRange || s == Range {
		meta.Annotations = map[string]string{"ipvs-proxy/port-ranges": "tcp/1000-10999"}
	}
	if s == SmallShare || s == BigShare {
		meta.Annotations = map[string]string{"ipvs-proxy/weights": fmt.Sprintf("pod:%s=%d%%", podName(Canary), CanaryPercent)}
	}
	var externalIPs []string
	if s == Direct {
		meta.Annotations = map[string]string{"ipvs-proxy/forwarding": "direct"}
		externalIPs = []string{DirectIP}
	}
	service := &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
		ExternalIPs: externalIPs,
		ClusterIP:   s.Addr().Addr().String(),
		Ports:       []corev1.ServicePort{{Name: "main", Port: int32(s.Addr().Port()), Protocol: s.protocol()}},
	}}
	if s >= FirstNodePort {
		service.Spec.Type = corev1.ServiceTypeNodePort
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: "media", Port: 5004, Protocol: corev1.ProtocolUDP})
	}
	return service
}

func (s Service) slice(name string, addrs []netip.Addr) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  s.meta(name),
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("main"), Port: new(int32(BackendPort)), Protocol: new(s.protocol())}},
	}
	slice.Labels[discoveryv1.LabelServiceName] = s.Name()
	for _, addr := range addrs {
		nodeName := "node2"
		if worker, found := workerOf(addr); found {
			nodeName = worker.Name()
		}
		if s == Direct {
			nodeName = EdgeNode(addr.As4()[2]).Name()
		}
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses:  []string{addr.String()},
			NodeName:   &nodeName,
			Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: "default", Name: podName(addr)},
		})
	}
	return slice
}

func podName(addr netip.Addr) string { return "pod-" + addr.String() }

func node(name, addr, podCIDR string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.NodeSpec{PodCIDR: podCIDR},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: addr}}},
	}
}
