package proxier

import (
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Every Service that these builders make has port 80, and its endpoints 8080.
const (
	thisNode, otherNode = "node-a", "node-b"

	nodeIP, peerIP   = "192.168.0.1", "192.168.0.2"
	webIP, apiIP     = "10.96.0.1", "10.96.0.2"
	publicIP         = "203.0.113.1"
	podA, podB, podC = "10.244.0.1", "10.244.0.2", "10.244.0.3"
)

func ip(text string) netip.Addr { return netip.MustParseAddr(text) }

func ips(texts ...string) []netip.Addr {
	var addrs []netip.Addr
	for _, text := range texts {
		addrs = append(addrs, ip(text))
	}
	return addrs
}

func tcp(addr string) ipvs.Key { return keyOf(ip(addr), 80, ipvs.TCP) }

func named(name string) cluster.Name { return cluster.Name{Namespace: "default", Name: name} }

type option func(*cluster.Service)

func svc(name, clusterIP string, options ...option) *cluster.Service {
	s := &cluster.Service{Name: named(name), UID: name, ClusterIPs: ips(clusterIP), Ports: []cluster.ServicePort{{Port: 80, Protocol: ipvs.TCP}}}
	for _, apply := range options {
		apply(s)
	}
	return s
}

func over(protocol ipvs.Protocol) option {
	return func(s *cluster.Service) { s.Ports[0].Protocol = protocol }
}
func nodePort(port uint16) option { return func(s *cluster.Service) { s.Ports[0].NodePort = port } }
func externalIP(addr string) option {
	return func(s *cluster.Service) { s.ExternalIPs = ips(addr) }
}
func created(at int64) option          { return func(s *cluster.Service) { s.Created = at } }
func recreated(s *cluster.Service)     { s.UID += "-again" }
func externalLocal(s *cluster.Service) { s.ExternalLocal = true }
func internalLocal(s *cluster.Service) { s.InternalLocal = true }

func loadBalancer(addr string, sourceRanges ...string) option {
	return func(s *cluster.Service) {
		s.Ingress = []cluster.Ingress{{Addr: ip(addr)}}
		for _, text := range sourceRanges {
			s.SourceRanges = append(s.SourceRanges, netip.MustParsePrefix(text))
		}
	}
}

// slice gives a Service its endpoints, for every protocol.
func slice(service string, endpoints ...cluster.Endpoint) *cluster.Slice {
	return &cluster.Slice{Name: named(service + "-1"), Service: service, Endpoints: endpoints, Ports: []cluster.SlicePort{
		{Port: 8080, Protocol: ipvs.TCP}, {Port: 8080, Protocol: ipvs.UDP}, {Port: 8080, Protocol: ipvs.SCTP},
	}}
}

func ready(addr string) cluster.Endpoint {
	return cluster.Endpoint{Addr: ip(addr), Node: otherNode, Ready: true, Serving: true}
}

func terminating(addr string) cluster.Endpoint {
	return cluster.Endpoint{Addr: ip(addr), Node: otherNode, Serving: true, Terminating: true}
}

func notServing(addr string) cluster.Endpoint {
	return cluster.Endpoint{Addr: ip(addr), Node: otherNode}
}

func here(e cluster.Endpoint) cluster.Endpoint {
	e.Node = thisNode
	return e
}

func forZone(zone string, e cluster.Endpoint) cluster.Endpoint {
	e.Hints = &cluster.Hints{Zones: []string{zone}}
	return e
}

func peers(addrs ...netip.Addr) cluster.Peers {
	all := cluster.Peers{Known: true, Addrs: map[netip.Addr]struct{}{}}
	for _, addr := range addrs {
		all.Addrs[addr] = struct{}{}
	}
	return all
}
