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

// Service holds the fields of a Kubernetes Service that a proxy acts on, parsed
// and with their defaults applied.
type Service struct {
	Name    Name
	UID     string
	Created int64 // Unix seconds
	// Skip is set for a Service that is not ours to proxy; the fields below are then empty.
	Skip Skip

	ClusterIPs  []netip.Addr // at most one of each family
	ExternalIPs []netip.Addr
	Ingress     []Ingress
	Ports       []ServicePort

	// SourceRanges is masked. A range that does not parse stands here as
	// NoSource4 or NoSource6, so that the guard fails closed.
	SourceRanges []netip.Prefix

	InternalLocal   bool // internalTrafficPolicy: Local
	ExternalLocal   bool // externalTrafficPolicy: Local
	HealthCheckPort uint16
	AffinitySeconds uint32 // 0 without ClientIP affinity
	Balancing       Balancing

	// Problems describes the values that were left out because they are not valid.
	Problems []string
}

// HasExternalAddr reports whether the Service has an external or load-balancer IP to bind.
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

// The reasons to skip a Service. The zero value is none.
const (
	SkipHeadless Skip = iota + 1
	SkipExternalName
	SkipOtherProxy // it carries the service-proxy-name label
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
	// Triggered is when the change behind this version happened, if the slice says so.
	Triggered time.Time
	// Problems describes the values that were left out because they are not valid.
	Problems []string
}

// hasIPv6 reports whether there is a slice, and it has IPv6 endpoints.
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

// Hints names the clients that an endpoint is meant for.
type Hints struct{ Zones, Nodes []string }

// Node holds the fields of this node's Node object that a proxy acts on.
type Node struct {
	Zone     string
	Addrs    []netip.Addr // internal addresses first, then external ones
	PodCIDRs []netip.Prefix
	// Annotated holds the further addresses that its kubelet or network plugin has recorded.
	Annotated []netip.Addr
	// KubeletPort is 0 if the Node does not give it.
	KubeletPort uint16
	// Leaving is set while the Node is being deleted, is tainted for deletion, or is gone.
	Leaving bool
	// Problems describes the values that were left out because they are not valid.
	Problems []string
}

// Kubelet returns the node's primary address and its kubelet's port. It is not valid without an address.
func (n *Node) Kubelet() netip.AddrPort {
	if len(n.Addrs) == 0 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(n.Addrs[0], n.KubeletPort)
}

// Peers holds the addresses of the other nodes, which must never be bound here.
type Peers struct {
	// Known is false until the other nodes have been listed.
	Known bool
	Addrs map[netip.Addr]struct{}
	// Kubelets has, by a node's name, its primary address and its kubelet's port, which may be 0.
	Kubelets map[string]netip.AddrPort
	// Sources and PodCIDRs, both sorted, say which addresses the nodes themselves may send from.
	Sources  []netip.Addr
	PodCIDRs []netip.Prefix
	// APIServer has every address and port known to be the API server's, sorted,
	// even while Known is false. Those addresses are in Addrs too.
	APIServer []netip.AddrPort
}

// Event is a warning about a Service or, if that is the zero name, about this node.
type Event struct {
	// Name is the name of the Event object, in the Service's namespace or the default one.
	Name            string
	Service         Name
	UID             string
	Reason, Message string
}
