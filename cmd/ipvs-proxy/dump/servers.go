package dump

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// virtualServer is a virtual server that the kernel holds, with the Service that it is for. If several Services want the
// virtual server, that is the Service which the proxy prefers.
type virtualServer struct {
	ipvs.VirtualServer
	claim claim  // zero if no Service is known to want it
	kind  string // the plan.Kind of its address, or one of the constants below
	reals []realServer
}

const (
	kindPool    = "pool"    // it has the real servers for port ranges or for a share
	kindOrphan  = "orphan"  // no Service wants it
	kindForeign = "foreign" // no Service wants it, and it is another program's
	kindUnknown = "unknown" // the cluster cannot be read
)

type realServer struct {
	ipvs.RealServer
	endpoint cluster.Endpoint // zero if it is in no slice
	state    state
	past     past
}

// state is what a real server does with new connections.
type state string

const (
	stateReady       state = "ready"
	stateWarming     state = "warming"
	stateTerminating state = "terminating" // it gets new connections, because no endpoint is ready
	stateDraining    state = "draining"
	stateEjected     state = "ejected"
	stateOrphan      state = "orphan" // it gets new connections, and should not
)

// If the filter has a namespace and the running proxy supplied the view, up to fewFrontends virtual servers are read one by
// one. For more, listing the kernel's whole table is faster.
const fewFrontends = 256

// candidates lists the virtual servers among which a filter is to choose.
func (c *command) candidates(n *names) (found []ipvs.VirtualServer, err error) {
	if !n.live || c.filter.namespace == "" || len(n.winners) > fewFrontends {
		return c.kernel.VirtualServers()
	}
	for key := range n.winners {
		if virtual, exists, err := c.kernel.VirtualServer(key); err != nil {
			return nil, err
		} else if exists {
			found = append(found, virtual)
		}
	}
	return found, nil
}

// readServers returns the virtual servers that the filter admits, in the order of their addresses.
func (c *command) readServers(n *names) ([]virtualServer, error) {
	found, err := c.candidates(n)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(found, func(a, b ipvs.VirtualServer) int { return n.compareKeys(a.Key, b.Key) })
	ownership, err := c.ownership(n)
	if err != nil {
		return nil, err
	}

	var servers []virtualServer
	for _, virtual := range found {
		owner := n.ofKey(virtual.Key).owner
		if c.filter.namespace != "" && (owner == nil || !c.filter.admitsName(owner.Name)) {
			continue
		}
		reals, err := c.kernel.RealServers(virtual.Key)
		if err != nil {
			return nil, err
		}
		if n.admitsKey(c.filter, virtual.Key) || slices.ContainsFunc(reals, func(r ipvs.RealServer) bool { return c.filter.admitsAddr(r.Addr) }) {
			if server := n.name(virtual, reals, ownership); c.filter.pod == "" || server.hasPod(c.filter.pod) {
				servers = append(servers, server)
			}
		}
	}
	return servers, nil
}

// ownership returns what tells a leftover virtual server of ours (an orphan) from another program's. Each ipset is read only
// when first needed, which is only for a virtual server that no Service wants.
func (c *command) ownership(n *names) (proxier.Ownership, error) {
	networks, err := c.kernel.Networks()
	read := map[kubeproxy.SetID]sets.Set[ipset.Entry]{}
	return proxier.Ownership{Excluded: n.excludeCIDRs, Networks: networks, HasEntry: func(e kubeproxy.SetEntry) bool {
		if read[e.Set] == nil {
			entries, _ := c.kernel.Entries(e.Set.Set()) // like the proxy, treat a set of the wrong type as empty
			read[e.Set] = sets.New(entries...)
		}
		return read[e.Set].Has(e.Entry)
	}}, err
}

func (s *virtualServer) hasPod(pod string) bool {
	return slices.ContainsFunc(s.reals, func(r realServer) bool { return r.endpoint.Pod == pod }) ||
		slices.ContainsFunc(s.ejected(), func(e plan.Endpoint) bool { return e.Origin.Pod == pod })
}

func (n *names) name(virtual ipvs.VirtualServer, reals []ipvs.RealServer, ownership proxier.Ownership) virtualServer {
	server := virtualServer{VirtualServer: virtual, claim: n.winners[virtual.Key]}
	switch {
	case server.claim.pool() != nil, plan.IsPool(virtual.Key, virtual.Settings):
		server.kind = kindPool
	case server.claim.Frontend != nil:
		server.kind = server.claim.Frontend.Kind.String()
	case ownership.IsForeign(virtual.Key):
		server.kind = kindForeign
	case n.node != nil:
		server.kind = kindOrphan
	default:
		server.kind = kindUnknown
	}
	slices.SortFunc(reals, func(a, b ipvs.RealServer) int { return a.Addr.Compare(b.Addr) })
	server.reals = make([]realServer, len(reals))
	for i, found := range reals {
		server.reals[i] = n.nameReal(&server, found)
	}
	return server
}

func (n *names) nameReal(virtual *virtualServer, found ipvs.RealServer) realServer {
	server := realServer{RealServer: found, endpoint: virtual.claim.endpointAt(found.Addr)}
	frontend := virtual.claim.Frontend
	var endpoint *plan.Endpoint
	if frontend != nil {
		endpoint = frontend.EndpointOf(found.Addr)
		server.past = virtual.claim.service.pastOf(frontend, found.Addr)
	}
	switch {
	case found.Weight == 0 && endpoint != nil && endpoint.Reason == plan.Ejected:
		server.state = stateEjected
	case found.Weight == 0:
		server.state = stateDraining
	case frontend == nil:
		server.state = stateReady
	case endpoint == nil || endpoint.Weight == 0:
		server.state = stateOrphan
	case endpoint.Reason == plan.LastResort:
		server.state = stateTerminating
	case server.past.state == stateWarming, !n.live && frontend.Ramp.Age(endpoint.Weight, found.Weight) < frontend.Ramp.Period:
		server.state = stateWarming
	default:
		server.state = stateReady
	}
	if server.past.state != server.state { // a sync came between taking the view and reading the kernel
		server.past = past{}
	}
	return server
}
