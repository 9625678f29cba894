// Package cluster keeps what the proxy needs to know about the cluster, as
// compact values, and records which Services have changed.
//
// A Source, either the API server or a folder of manifests, fills a Store.
// Values in a Store are never modified, so they can be shared freely.
package cluster

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Name identifies a Service or an EndpointSlice.
type Name struct{ Namespace, Name string }

func (n Name) String() string { return n.Namespace + "/" + n.Name }

// Compare orders names by namespace, then by name.
func (n Name) Compare(other Name) int {
	return cmp.Or(cmp.Compare(n.Namespace, other.Namespace), cmp.Compare(n.Name, other.Name))
}

// Service holds the fields of a Kubernetes Service that a proxy acts on. Package source builds it from the API
// object.
//
// Every value is parsed and valid, and has the API's default applied. Addresses are unmapped. A value that is not
// valid is left out or replaced by its default. Problems describes such values. The rest of the Service still works. A
// Service in a Store is never modified: an update replaces the whole value.
type Service struct {
	Name    Name
	UID     string
	Created int64 // Unix seconds
	// Skip says why the Service is not proxied. If Skip is not zero, the fields below are empty.
	Skip Skip

	ClusterIPs  []netip.Addr // at most one of each family
	ExternalIPs []netip.Addr
	Ingress     []Ingress
	Ports       []ServicePort

	// SourceRanges holds loadBalancerSourceRanges, with the host bits cleared. A range that does not parse
	// becomes NoSource4 or NoSource6, so that a typing mistake does not open the Service to every client.
	SourceRanges []netip.Prefix

	InternalLocal   bool // internalTrafficPolicy: Local
	ExternalLocal   bool // externalTrafficPolicy: Local
	HealthCheckPort uint16
	AffinitySeconds uint32 // 0 without ClientIP affinity
	Balancing       Balancing

	// Problems describes the values that were left out because they are not valid.
	Problems []string
}

// HasExternalAddr reports whether the Service has an external or load-balancer IP to bind. A load-balancer IP with
// ipMode Proxy does not count.
func (s *Service) HasExternalAddr() bool {
	return len(s.ExternalIPs) > 0 || slices.ContainsFunc(s.Ingress, func(in Ingress) bool { return !in.Proxied })
}

// HasFamily reports whether the Service has a ClusterIP of an IP family.
func (s *Service) HasFamily(ipv6 bool) bool {
	return slices.ContainsFunc(s.ClusterIPs, func(addr netip.Addr) bool { return addr.Is6() == ipv6 })
}

// NoSource4 and NoSource6 are source ranges that no client is in.
var (
	NoSource4 = netip.PrefixFrom(netip.IPv4Unspecified(), 32)
	NoSource6 = netip.PrefixFrom(netip.IPv6Unspecified(), 128)
)

// Skip is the reason why a Service is not proxied.
type Skip uint8

// The reasons to skip a Service. The zero value means that the Service is proxied.
const (
	SkipHeadless Skip = iota + 1
	SkipExternalName
	SkipOtherProxy // the Service has the service-proxy-name label
)

// Ingress is one IP address of a Service's load balancer.
type Ingress struct {
	Addr    netip.Addr
	Proxied bool // ipMode: Proxy
}

// ServicePort is one port of a Service.
type ServicePort struct {
	Name     string
	Port     uint16
	NodePort uint16 // 0 if there is none
	Protocol ipvs.Protocol
}

// Slice holds the fields of an IPv4 or IPv6 EndpointSlice that a proxy acts on.
type Slice struct {
	Name      Name
	Service   string // in the slice's namespace
	Ports     []SlicePort
	Endpoints []Endpoint
	// Triggered is when the Pod or Service change happened that caused this version of the slice. It is zero
	// if the slice lacks the annotation endpoints.kubernetes.io/last-change-trigger-time.
	Triggered time.Time
	// Problems describes the values that were left out because they are not valid.
	Problems []string
}

// hasIPv6 reports whether the slice has IPv6 endpoints. It returns false for a nil slice.
func (s *Slice) hasIPv6() bool {
	return s != nil && len(s.Endpoints) > 0 && s.Endpoints[0].Addr.Is6()
}

// Owner names the Service that the slice belongs to.
func (s *Slice) Owner() Name { return Name{Namespace: s.Name.Namespace, Name: s.Service} }

// SlicePort gives the endpoints' port number for the Service port of the same
// name and protocol.
type SlicePort struct {
	Name     string
	Port     uint16
	Protocol ipvs.Protocol
}

// Endpoint is one backend of a Service.
type Endpoint struct {
	Addr  netip.Addr
	Pod   string // empty if the endpoint is not a pod
	Node  string
	Zone  string
	Hints *Hints // nil if there are none

	Ready, Serving, Terminating bool
}

// Hints holds an endpoint's topology hints: the zones and nodes whose clients should use the endpoint.
type Hints struct{ Zones, Nodes []string }

// Node holds the fields of this node's Node object that a proxy acts on.
type Node struct {
	Labels   map[string]string
	Zone     string
	Addrs    []netip.Addr // internal addresses first, then external ones
	PodCIDRs []netip.Prefix
	// Annotated holds the node's addresses that the kubelet or a network plugin wrote into the Node's
	// annotations.
	Annotated []netip.Addr
	// KubeletPort is 0 if the Node's status names no kubelet port.
	KubeletPort uint16
	// Leaving is set while the Node is being deleted, is tainted for deletion, or is gone.
	Leaving bool
	// Problems describes the values that were left out because they are not valid.
	Problems []string
}

// Kubelet returns the node's primary address, the first of Addrs, with the kubelet's port. It returns the zero value
// if the node has no address.
func (n *Node) Kubelet() netip.AddrPort {
	if len(n.Addrs) == 0 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(n.Addrs[0], n.KubeletPort)
}

// Peers holds the addresses of the other nodes and of the API server. The proxy must never bind those
// addresses on this node.
type Peers struct {
	// Known is false until the other nodes have been listed, and is false again after the watch on them stops. If that
	// watch is not allowed at all, Known is true and the other nodes are left out.
	Known bool
	Addrs map[netip.Addr]struct{}
	// Kubelets maps a node's name to its primary address and its kubelet's port. The port may be 0.
	Kubelets map[string]netip.AddrPort
	// Sources holds the addresses from which the other nodes send their own packets, and PodCIDRs holds their
	// pod ranges. Both lists are sorted.
	Sources  []netip.Addr
	PodCIDRs []netip.Prefix
	// APIServer lists every known address and port of the API server, sorted. It is filled even while Known is
	// false. Addrs holds these addresses too.
	APIServer []netip.AddrPort
}

// Event is a Kubernetes warning Event about a Service. If Service is the zero Name, the Event is about this
// node.
type Event struct {
	// Name is the name of the Event object, in the Service's namespace. An Event about this node is in the namespace "default".
	Name            string
	Service         Name
	UID             string
	Reason, Message string
}
