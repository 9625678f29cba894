package proxier

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// A pool is a virtual server that matches a packet's mark, and that has the real servers for some frontends (plan/pools.go).
// It is claimed, diffed, drained and audited like any other virtual server. This file has what the loop must know beyond that.

// planWithFreeMarks plans a Service so that none of its pools has the mark of another Service's pool or of a neighbour's virtual server.
// A mark is a hash of 30 bits, so a second plan is rarely needed.
func (t *serviceTable) planWithFreeMarks(r *round, old *service, in plan.Input) *service {
	for {
		next := t.planWithModules(r, old, in)
		known := len(in.TakenMarks)
		for i := range next.plan.Pools {
			if key := next.plan.Pools[i].Key; t.servers.isAnothers(key, in.Service.Name) {
				in.TakenMarks = append(in.TakenMarks, key)
			}
		}
		if len(in.TakenMarks) == known {
			return next
		}
	}
}

// isAnothers reports whether the key of a pool belongs to another Service or to a neighbour.
func (t *serverTable) isAnothers(key ipvs.Key, name cluster.Name) bool {
	if server := t.byKey[key]; server != nil {
		return slices.ContainsFunc(server.claims, func(c plan.Claim) bool { return c.Service.Name != name })
	}
	found, exists, err := t.kernel.IPVS.VirtualServer(key)
	if err != nil {
		return t.foreign.Has(key)
	}
	return exists && !plan.IsPool(key, found.Settings)
}

// withPools reports whether a condition holds for a virtual server, or for one of the pools that get its new connections.
func (t *serverTable) withPools(server *virtualServer, holds func(*virtualServer) bool) bool {
	if holds(server) {
		return true
	}
	return server.want != nil && server.want.Choice != nil && slices.ContainsFunc(server.want.Choice.Shares, func(share plan.PoolShare) bool {
		pool := t.byKey[share.Pool]
		return pool != nil && pool.want != nil && holds(pool)
	})
}

// served returns the wanted virtual servers of the frontends whose connections a pool has. For any other virtual server it returns nil.
func (t *serverTable) served(pool *virtualServer) (frontends []*virtualServer) {
	if pool.want == nil || pool.want.Pool == nil {
		return nil
	}
	for _, key := range pool.want.Pool.Serves {
		if server := t.byKey[key]; server != nil && server.want != nil && server.owner.Name == pool.owner.Name {
			frontends = append(frontends, server)
		}
	}
	return frontends
}

// lacksChoice reports whether the rules may still send a frontend's new connections to other pools than its plan has.
// A frontend whose virtual server is not created yet has had no other pools.
func (o *sharedObjects) lacksChoice(server *virtualServer) bool {
	if server.want.Choice == nil || !server.state.exists() && !server.state.unknown() {
		return false
	}
	for _, element := range o.features.elementsOf(server.want) {
		if element.Set.Forwards() && o.elements.state(element) != present {
			return true
		}
	}
	return false
}

// poolsOf returns the pools among which an element chooses. Most elements have none.
func poolsOf(e netfilter.Element) (pools []ipvs.Key) {
	for _, draw := range e.Choice.Draws() {
		pools = append(pools, ipvs.MarkKey(draw.Mark, e.Key.Addr.Addr().Is6()))
	}
	return pools
}

// countChooser adds an element to the choosers of its pools if change is 1, and removes it if change is -1.
func (o *sharedObjects) countChooser(e netfilter.Element, change int32) {
	for _, pool := range poolsOf(e) {
		o.choosers[pool] += change
		if o.choosers[pool] == 0 {
			delete(o.choosers, pool)
		}
	}
}

// lacksChosenRealServer reports whether a pool does not yet forward to any of the endpoints that its plan has chosen.
func (t *serverTable) lacksChosenRealServer(key ipvs.Key) bool {
	pool := t.byKey[key]
	return pool == nil || pool.want == nil || waitsForChosenRealServer(pool)
}

// keepFormerChoice reports whether an unwanted element is a choice of pools that must stay, because the frontend's new choice is not written yet.
// The new choice replaces it, even by a write that seems to fail. So the state of an element that stays becomes unknown.
func (o *sharedObjects) keepFormerChoice(e netfilter.Element) bool {
	server := o.servers.byKey[e.Key]
	if len(poolsOf(e)) == 0 || server == nil || server.want == nil || !o.lacksChoice(server) {
		return false
	}
	o.elements.store(e, record{state: unknown})
	return true
}

// waitsUnlessUnchosenPool lets only a retired pool drain, and only once the rules no longer send connections there.
func (o *sharedObjects) waitsUnlessUnchosenPool(server *virtualServer) bool {
	return !server.want.Retired() || o.waitsForFormerChoice(server)
}

// waitsForFormerChoice holds a pool back while the kernel may still have a choice that names it.
func (o *sharedObjects) waitsForFormerChoice(server *virtualServer) bool {
	if server.key.Fwmark == 0 {
		return false
	}
	// A frontend that has passed to a large Service keeps its former choice until its turn comes.
	isChosen := o.choosers[server.key] > 0
	for element := range o.elements.waiting.backoffs {
		isChosen = isChosen || slices.Contains(poolsOf(element), server.key)
	}
	if isChosen {
		o.servers.retry(server, errHeldBack)
	}
	return isChosen
}

// addPortRanges completes what the kernel holds of the frontends with port ranges: their ranges, and the real servers of their pools.
func (o *sharedObjects) addPortRanges(programmed map[ipvs.Key]plan.Programmed) {
	pools := map[ipvs.Key][]ipvs.Key{}
	for e, record := range o.elements.records {
		if e.Set == netfilter.ChoosePool && record.state == present {
			pools[e.Key] = poolsOf(e)
		}
	}
	for e, record := range o.elements.records {
		key := ipvs.Key{Addr: e.Target, Protocol: e.Key.Protocol}
		found, exists := programmed[key]
		if e.Set != netfilter.PortRanges || record.state != present || !exists {
			continue
		}
		if len(found.Ranges) == 0 {
			for _, pool := range pools[key] {
				found.RealServers = append(found.RealServers, programmed[pool].RealServers...)
			}
		}
		found.Ranges = append(found.Ranges, cluster.PortRange{Protocol: key.Protocol, First: e.Key.Addr.Port(), Last: e.LastPort})
		programmed[key] = found
	}
}

// passOnSweep moves a pool's due sweep to the frontends that it serves, since conntrack lists the flows under their addresses.
func (f *staleFlows) passOnSweep(pool *virtualServer) {
	due := pool.flows
	pool.flows = dueSweep{}
	for _, server := range f.servers.served(pool) {
		server.flows.stale = server.flows.stale || due.stale && (server.key.Protocol == ipvs.UDP || ejectsMore(nil, server.want))
		server.flows.drainBegan = server.flows.drainBegan || due.drainBegan
		server.flows.cut = append(server.flows.cut, due.cut...)
		f.sweepFlows(server)
	}
}
