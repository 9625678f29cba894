package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// This file describes, for the report of the command `check`, how a Service will behave differently than under kube-proxy
// 1.34 in the cluster's present mode. It leaves out the changes that affect every Service. The proxier does not use it.

// Difference is one way in which one Service will behave differently.
type Difference struct {
	Service cluster.Name
	Text    string
}

// Differences lists the differences from kube-proxy that follow from the cluster's objects alone, sorted by Service name.
// self is the Node that options.Name names, or nil. That Node is treated like any other.
func Differences(mode config.Mode, services []Input, options Options, self *cluster.Node, peers cluster.Peers) []Difference {
	s := newSurvey(options, self, peers)
	var all []Difference
	for _, in := range services {
		plan := For(in, s.node)
		s.claims.add(in.Service, plan.Frontends)
		var ofMode []string
		if mode == config.ModeIPVS {
			ofMode = slices.Concat(s.localPolicies(in.Service, &plan), s.addresses(&plan))
		} else {
			ofMode = s.localPoliciesInOtherModes(in.Service, &plan)
		}
		for _, text := range slices.Concat(s.omitted(in.Service, &plan), ofMode, s.balancing(mode, in.Service, &plan)) {
			all = append(all, Difference{in.Service.Name, text})
		}
	}
	return sortDifferences(append(all, s.claims.conflicts(s.servesNodePorts)...))
}

// DifferencesOn lists the further differences that are caused by one node's own devices and listening programs.
func DifferencesOn(services []Input, node *Node) []Difference {
	var all []Difference
	facts := node.Facts
	facts.Daemons = nil
	idle := node.WithFacts(facts)
	for _, in := range services {
		if i := slices.IndexFunc(in.Service.ClusterIPs, node.isLocal); i >= 0 {
			all = append(all, Difference{in.Service.Name, fmt.Sprintf("ClusterIP %s is not programmed: a device of this node already has that address, so the program that listens there gets its traffic", in.Service.ClusterIPs[i])})
		}
		taken := slices.DeleteFunc(For(in, idle).Frontends, func(f Frontend) bool { return node.reservedFor(&f) != aDaemon })
		if len(taken) > 0 {
			all = append(all, Difference{in.Service.Name, fmt.Sprintf("%s%s is not programmed: a program of this node listens there", taken[0].Key, andMore(len(taken)))})
		}
	}
	return sortDifferences(all)
}

func sortDifferences(all []Difference) []Difference {
	slices.SortStableFunc(all, func(a, b Difference) int { return a.Service.Compare(b.Service) })
	return all
}

// andMore returns the text to put after the first of n items when the others are not shown.
func andMore(n int) string {
	if n <= 1 {
		return ""
	}
	return fmt.Sprintf(" (and %d more)", n-1)
}

// survey holds what Differences knows of the cluster. Each Service is planned once, for a made-up node that represents
// all nodes.
type survey struct {
	node   *Node
	nodes  sets.Set[string]      // the names of all nodes; empty if only this node is known
	owners map[netip.Addr]string // the owner of each address, as text such as "node a's"
	claims claims
}

const anAPIServer = "the API server's"

func newSurvey(options Options, self *cluster.Node, peers cluster.Peers) *survey {
	kubelets := map[string]netip.AddrPort{}
	sources := peers.Sources
	object := cluster.Node{Zone: "any", PodCIDRs: peers.PodCIDRs}
	maps.Copy(kubelets, peers.Kubelets)
	if self != nil && len(self.Addrs) > 0 {
		kubelets[options.Name] = self.Kubelet()
		sources = slices.Concat(sources, self.Addrs)
		object.PodCIDRs = slices.Concat(peers.PodCIDRs, self.PodCIDRs)
	}

	s := &survey{nodes: sets.New[string](), owners: map[netip.Addr]string{}}
	for addr := range peers.Addrs {
		s.owners[addr] = "a node's"
	}
	for _, server := range peers.APIServer {
		s.owners[server.Addr()] = anAPIServer
	}
	peers.Known = true
	peers.Addrs = make(map[netip.Addr]struct{}, len(s.owners))
	for _, addr := range sources {
		s.owners[addr] = "a node's"
	}
	for _, name := range slices.Sorted(maps.Keys(kubelets)) {
		s.owners[kubelets[name].Addr()] = "node " + name + "'s"
		object.KubeletPort = kubelets[name].Port()
		if len(peers.Kubelets) > 0 {
			s.nodes.Insert(name)
		}
	}
	for addr := range s.owners {
		peers.Addrs[addr] = struct{}{}
	}

	// The made-up node gets only one address and one pod range of each IP family. That is enough, and planning reads
	// these lists for every Service.
	sources = slices.SortedFunc(slices.Values(sources), netip.Addr.Compare)
	ranges := object.PodCIDRs
	object.PodCIDRs = nil
	for _, ipv6 := range [...]bool{false, true} {
		if i := slices.IndexFunc(sources, func(addr netip.Addr) bool { return addr.Is6() == ipv6 && addr.IsGlobalUnicast() }); i >= 0 {
			object.Addrs = append(object.Addrs, sources[i])
		}
		ofOne := ofFamily(ranges, ipv6)
		object.PodCIDRs = append(object.PodCIDRs, ofOne[:min(len(ofOne), 1)]...)
	}
	options.BindAddress = netip.Addr{}
	s.node = NewNode(options, &object, peers, Facts{Local: object.Addrs})
	return s
}

// servesNodePorts reports whether some node has NodePorts on an address.
func (s *survey) servesNodePorts(addr netip.Addr) bool {
	owner := s.owners[addr]
	return owner != "" && owner != anAPIServer && (s.node.NodePortPrimary || s.node.servesNodePorts(addr))
}

// omitted describes what the plan leaves out. It lists each of the Service's own problems, with which Plan.Problems
// starts. Of the other problems it lists only the first, because every slice can add some.
func (s *survey) omitted(service *cluster.Service, plan *Plan) []string {
	if plan.TooLarge != "" {
		return []string{plan.TooLarge}
	}
	own := min(len(service.Problems), len(plan.Problems))
	texts := slices.Concat(plan.Reserved, plan.Problems[:own])
	if others := plan.Problems[own:]; len(others) > 0 {
		texts = append(texts, others[0]+andMore(len(others)))
	}
	return texts
}

func (s *survey) localPolicies(service *cluster.Service, plan *Plan) (texts []string) {
	if len(plan.Frontends) == 0 || !service.InternalLocal && !service.ExternalLocal {
		return nil
	}
	where, anywhere := s.nodesWithoutEndpoint(plan)
	exposed := isExposed(service, plan)
	if service.InternalLocal && anywhere {
		// kube-proxy gathers the cluster's endpoints for such a Service only if it is exposed.
		was := "refused"
		if exposed {
			was = "sent to other nodes"
		}
		texts = append(texts, fmt.Sprintf("internalTrafficPolicy is Local: %s, connections will be dropped instead of %s", where, was))
	}
	if !service.ExternalLocal || !exposed {
		return texts
	}

	switch {
	case !anywhere, overridesExternalLocal(service, plan):
	case !s.knowsPods(service):
		texts = append(texts, fmt.Sprintf("externalTrafficPolicy is Local: %s, outside clients will be masqueraded and sent to other nodes; if you set clusterCIDR, they will be dropped", where))
	default:
		texts = append(texts, fmt.Sprintf("externalTrafficPolicy is Local: %s, outside clients will be dropped instead of sent to other nodes", where))
	}
	if !service.InternalLocal {
		texts = append(texts, "externalTrafficPolicy is Local: pods and nodes will reach all endpoints, not only the endpoints on their own node")
	}
	return texts
}

// isExposed reports whether a Service has a frontend besides its ClusterIPs.
func isExposed(service *cluster.Service, plan *Plan) bool {
	return hasNodePort(service) || slices.ContainsFunc(plan.Frontends, func(f Frontend) bool { return f.Kind != ClusterIP })
}

// knowsPods reports whether pods can be told from outside clients in each of the Service's families.
func (s *survey) knowsPods(service *cluster.Service) bool {
	return !slices.ContainsFunc(service.ClusterIPs, func(addr netip.Addr) bool { return !s.node.KnowsPods(addr.Is6()) })
}

// nodesWithoutEndpoint returns a phrase for the nodes on which some Service port has no usable endpoint. anywhere is
// false only if it is certain that there is no such node.
func (s *survey) nodesWithoutEndpoint(plan *Plan) (where string, anywhere bool) {
	if len(s.nodes) == 0 {
		return "on a node with no endpoint", true
	}
	without := 0
	for i := range plan.Frontends {
		if f := &plan.Frontends[i]; f.Kind == ClusterIP {
			with := sets.New[string]()
			for _, e := range f.Endpoints {
				if usable := e.Origin.Ready || e.Origin.Serving && e.Origin.Terminating; usable && s.nodes.Has(e.Origin.Node) {
					with.Insert(e.Origin.Node)
				}
			}
			without = max(without, len(s.nodes)-len(with))
		}
	}
	return fmt.Sprintf("on a node with no endpoint (now %d of %d)", without, len(s.nodes)), without > 0
}

func (s *survey) addresses(plan *Plan) []string {
	var first *Frontend
	owned := sets.New[netip.Addr]()
	for i := range plan.Frontends {
		if f := &plan.Frontends[i]; (f.Kind == LoadBalancer || f.Kind == ExternalIP) && s.owners[f.Key.Addr.Addr()] != "" {
			owned.Insert(f.Key.Addr.Addr())
			if first == nil {
				first = f
			}
		}
	}
	if first == nil {
		return nil
	}
	addr := first.Key.Addr.Addr()
	kind := "external IP"
	if first.Kind == LoadBalancer {
		kind = "load-balancer IP"
	}
	return []string{fmt.Sprintf("%s %s%s is %s address: traffic to the Service's ports will go to the Service, and all other traffic will reach that machine", kind, addr, andMore(len(owned)), s.owners[addr])}
}

func (s *survey) balancing(mode config.Mode, service *cluster.Service, plan *Plan) (texts []string) {
	if len(plan.Frontends) == 0 {
		return nil
	}
	_, _, obstacles := plan.specialForwarding()
	counts := annotationsThatCount(&service.Balancing, plan, s.node)
	if len(counts) > 0 {
		texts = append(texts, "its annotations will take effect: "+strings.Join(counts, ", "))
	}
	if service.AffinitySeconds != 0 && slices.ContainsFunc(service.Ports, func(port cluster.ServicePort) bool { return port.Protocol == ipvs.TCP && port.Port == ftpPort }) {
		text := "on TCP port 21, ClientIP affinity will use a hash of the client's address"
		if mode == config.ModeIPVS {
			text += ", and will no longer capture connections to other ports"
		}
		texts = append(texts, text)
	}
	return append(texts, obstacles...)
}
