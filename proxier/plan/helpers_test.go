package plan

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func addrs(list ...string) []netip.Addr {
	var parsed []netip.Addr
	for _, text := range list {
		parsed = append(parsed, netip.MustParseAddr(text))
	}
	return parsed
}

func prefixes(list ...string) []netip.Prefix {
	var parsed []netip.Prefix
	for _, text := range list {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

// scene is the input of a plan. A test edits the default one: a ClusterIP
// Service with one TCP port and no endpoints, seen from node1 in zone a.
type scene struct {
	service *cluster.Service
	slices  []*cluster.Slice

	options Options
	object  cluster.Node
	local   []netip.Addr
	peers   cluster.Peers
	daemons Daemons
	bound   []netip.Addr
	lacks   string // a scheduler

	ejections Ejections
}

func newScene(edits ...func(*scene)) *scene {
	s := &scene{
		service: &cluster.Service{
			Name:       cluster.Name{Namespace: "default", Name: "web"},
			ClusterIPs: addrs("10.96.0.1"),
			Ports:      []cluster.ServicePort{{Name: "http", Port: 80, Protocol: ipvs.TCP}},
		},
		options: Options{Name: "node1", IPv6: true, Scheduler: "rr", DetectLocal: config.DetectLocal{Mode: config.ClusterCIDR}, HealthzPort: 10256},
		object:  cluster.Node{Zone: "a", Addrs: addrs("192.0.2.1", "2001:db8::1"), PodCIDRs: prefixes("10.0.1.0/24", "fd00::/64")},
		local:   addrs("127.0.0.1", "192.0.2.1", "2001:db8::1"),
		peers:   cluster.Peers{Known: true, Addrs: map[netip.Addr]struct{}{netip.MustParseAddr("192.0.2.2"): {}}},
	}
	for _, edit := range edits {
		edit(s)
	}
	return s
}

func (s *scene) node() *Node {
	return NewNode(s.options, &s.object, s.peers, Facts{Local: s.local, Daemons: s.daemons, MissingSchedulers: ipvs.SchedulerSet(0).With(s.lacks)})
}

func (s *scene) plan() Plan {
	return For(Input{Service: s.service, Slices: s.slices, Bound: setOf(s.bound), Ejections: s.ejections}, s.node())
}

// slice adds a slice that gives port 8080 to each of the Service's ports.
func (s *scene) slice(endpoints ...string) *cluster.Slice {
	slice := &cluster.Slice{}
	for _, port := range s.service.Ports {
		slice.Ports = append(slice.Ports, cluster.SlicePort{Name: port.Name, Port: 8080, Protocol: port.Protocol})
	}
	for _, text := range endpoints {
		slice.Endpoints = append(slice.Endpoints, endpoint(text))
	}
	s.slices = append(s.slices, slice)
	return slice
}

// endpoint reads an address and any of: here, unready, terminating, dead
// (terminating and not serving), published (ready while dead), for-zone=Z, for-node=N.
func endpoint(text string) cluster.Endpoint {
	words := strings.Fields(text)
	e := cluster.Endpoint{Addr: netip.MustParseAddr(words[0]), Node: "node2", Ready: true, Serving: true}
	for _, word := range words[1:] {
		word, value, _ := strings.Cut(word, "=")
		if strings.HasPrefix(word, "for-") && e.Hints == nil {
			e.Hints = &cluster.Hints{}
		}
		switch word {
		case "here":
			e.Node = "node1"
		case "unready":
			e.Ready = false
			e.Serving = false
		case "terminating":
			e.Ready = false
			e.Terminating = true
		case "dead":
			e.Ready = false
			e.Serving = false
			e.Terminating = true
		case "published":
			e.Serving = false
			e.Terminating = true
		case "for-zone":
			e.Hints.Zones = append(e.Hints.Zones, value)
		case "for-node":
			e.Hints.Nodes = append(e.Hints.Nodes, value)
		default:
			panic("unknown word " + word)
		}
	}
	return e
}

// describe gives a line for each frontend, leaving out what is usual.
func describe(p Plan) []string {
	var lines []string
	for _, f := range p.Frontends {
		line := fmt.Sprint(f.Kind, " ", f.Key) +
			[...]string{Bound: "", Own: " own", Elsewhere: " elsewhere"}[f.Placement] +
			[...]string{Forward: "", Refuse: " refuse", Drop: " drop"}[f.Verdict]
		for _, e := range f.Endpoints {
			if e.Weight > 0 {
				line += " >" + e.Addr.String()
			}
		}
		if f.SteerTo.IsValid() {
			line += " steer " + f.SteerTo.String()
		}
		lines = append(lines, line)
	}
	return lines
}
