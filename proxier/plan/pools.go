package plan

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// A pool is a virtual server that matches a packet's mark, and no address or port: a fwmark service, in the words of IPVS.
// The packet rules choose a pool for each new connection to a frontend, and lend the packet that pool's mark while IPVS sees it.
//
// Pools do what one virtual server for each frontend cannot:
//   - One pool serves all the ports of a range (ranges.go).
//   - Under ClientIP affinity, one pool serves the ranges and the declared ports together (ranges_affinity.go).
//   - Each group of endpoints with a share has its own pool, so the share does not depend on the scheduler (groups.go).
//   - A pool takes a flow that has been translated to another port, so that a flowtable can take it later (offload.go).
//
// In a Plan, a pool is a Frontend whose field Pool is set. Of the other fields it uses Key, Settings, Endpoints, Ramp, Port and Kind.
// The Kind is ClusterIP or ExternalIP: all other frontends of a port have the same traffic policy, and so share their pools.

// Pool describes a pool beyond its virtual server.
type Pool struct {
	PoolRecord
	// Group is the selector of the weight rule whose endpoints the pool has. It is empty for the endpoints that have no percentage.
	Group string
	// Serves lists the frontends whose connections the pool has, or may still have.
	Serves []ipvs.Key
	// All holds all endpoints of the pool's port, also those of other pools.
	All Endpoints
	// Retired is set if the pool gets no new connections. It stays in the plan until its real servers have drained.
	Retired bool
	// HasDNAT is set if our rules give some of its connections a DNAT, so that IPVS cannot count them.
	HasDNAT bool
}

// PoolRecord says whose a pool is. The kernel keeps it, so that a retired pool can go on draining after a restart.
type PoolRecord struct {
	Mark uint32
	// Of is the Service's ClusterIP with the pool's port and protocol. The port is 0 for the port ranges.
	Of ipvs.Key
}

// Key returns the key of the pool's virtual server.
func (r PoolRecord) Key() ipvs.Key { return ipvs.MarkKey(r.Mark, r.Of.Addr.Addr().Is6()) }

// PoolChoice says which pools get a frontend's new connections.
type PoolChoice struct {
	// Shares has at least one element, and its fractions add up to 1.
	Shares []PoolShare
	// ByClient is set if a client must always get the same pool, because the scheduler hashes its address. Otherwise the pools take turns.
	ByClient bool
}

// PoolShare is the fraction of a frontend's new connections that one pool gets.
type PoolShare struct {
	Pool     ipvs.Key
	Fraction float64
}

// A neighbour such as keepalived has fwmark services too. Ours have poolFlag, which no scheduler reads, and a mark with poolBit.
const (
	poolFlag = ipvs.Sched3
	poolBit  = 1 << 30
)

// IsPool reports whether a virtual server in the kernel is a pool of ours.
func IsPool(key ipvs.Key, settings ipvs.Settings) bool {
	return key.Fwmark&poolBit != 0 && settings.Flags&poolFlag != 0
}

// AsksForPools reports whether a Service has port ranges or shares, or asks for offload.
func AsksForPools(service *cluster.Service) bool {
	return len(service.Balancing.PortRanges) > 0 || hasShares(service.Balancing.Weights) || service.Balancing.Offload
}

// VirtualServers yields the frontends and the pools, in the order in which to write them: a frontend needs
// its pools, and a retired pool may drain only once the frontends no longer choose it.
func (p *Plan) VirtualServers(yield func(*Frontend) bool) {
	for i := range p.Pools {
		if !p.Pools[i].Retired() && !yield(&p.Pools[i]) {
			return
		}
	}
	for i := range p.Frontends {
		if !yield(&p.Frontends[i]) {
			return
		}
	}
	for i := range p.Pools {
		if p.Pools[i].Retired() && !yield(&p.Pools[i]) {
			return
		}
	}
}

// Retired reports whether f is a pool that gets no new connections.
func (f *Frontend) Retired() bool { return f.Pool != nil && f.Pool.Retired }

// RealServers returns the endpoints that the frontend's own virtual server is to have. A frontend with port ranges has none there.
func (f *Frontend) RealServers() Endpoints {
	if len(f.Ranges) > 0 {
		return nil
	}
	return f.Endpoints
}

// EndpointOf returns the endpoint for one of the frontend's real servers, or nil if no slice has that endpoint.
// For a pool, that may be an endpoint that the pool has lost to another pool.
func (f *Frontend) EndpointOf(realServer netip.AddrPort) *Endpoint {
	endpoint := f.RealServers().Find(realServer)
	if endpoint != nil || f.Pool == nil {
		return endpoint
	}
	endpoint = f.Pool.All.Find(realServer)
	if endpoint == nil || endpoint.Weight == 0 {
		return endpoint
	}
	return &Endpoint{Addr: endpoint.Addr, Origin: endpoint.Origin, Reason: InOtherPool}
}

// Protocol returns the protocol of the frontend's connections. A pool has none in its key.
func (f *Frontend) Protocol() ipvs.Protocol {
	if f.Pool != nil {
		return f.Port.Protocol
	}
	return f.Key.Protocol
}

// mayHavePools reports whether the Service needs pools, or still has some.
func (p *planner) mayHavePools() bool {
	return AsksForPools(p.service) || len(p.formerPools) > 0
}

// addPoolsOfPort plans the pools of one port in one IP family. It leaves the port ranges to useOnePool, if that applies.
func (p *planner) addPoolsOfPort(clusterIP netip.Addr, port *cluster.ServicePort, c choice, frontends []Frontend) {
	if p.mayHavePools() && (port.Name != RangesPortName || !p.sharesOnePool()) {
		p.usePools(clusterIP, frontends)
		p.retirePools(clusterIP, port, c.cluster, frontends)
	}
}

// usePools gives pools to those frontends of one port that need them.
func (p *planner) usePools(clusterIP netip.Addr, frontends []Frontend) {
	choices := map[Kind]*PoolChoice{}
	for i := range frontends {
		f := &frontends[i]
		needsPools := len(f.Ranges) > 0 || f.TargetPort != 0 || p.drawsGroups() && !f.Direct && f.Key.Addr.Addr() != localhost
		if !needsPools || f.Verdict != Forward {
			continue
		}
		kind := poolKind(f)
		if choices[kind] == nil {
			choices[kind] = p.addPools(recordOf(clusterIP, f.Port), f)
		}
		p.choosePools(f, choices[kind])
	}
}

func poolKind(f *Frontend) Kind {
	if f.Kind == ClusterIP {
		return ClusterIP
	}
	return ExternalIP
}

// addPools adds the pools for the endpoints of a frontend to the plan.
func (p *planner) addPools(of ipvs.Key, f *Frontend) *PoolChoice {
	choice := &PoolChoice{}
	for _, g := range p.groupsOf(f.Endpoints) {
		pool := Frontend{
			Kind: poolKind(f), Placement: Own, Port: f.Port, Settings: g.planner.settings,
			Endpoints: g.endpoints, Ramp: g.planner.ramp(g.endpoints),
			Pool: &Pool{PoolRecord: PoolRecord{Of: of}, Group: g.selector, All: f.Endpoints},
		}
		pool.Settings.Flags |= poolFlag | f.Settings.Flags&ipvs.OnePacket
		pool.Pool.Mark = p.markFor(&pool)
		pool.Key = pool.Pool.Key()
		p.plan.Pools = append(p.plan.Pools, pool)
		choice.Shares = append(choice.Shares, PoolShare{Pool: pool.Key, Fraction: g.fraction})
		choice.ByClient = hashesClient(pool.Settings)
	}
	return choice
}

// choosePools sends a frontend's new connections to pools that the plan has.
func (p *planner) choosePools(f *Frontend, choice *PoolChoice) {
	f.Choice = choice
	if choice.ByClient && f.Placement == Bound {
		f.NodeSource = p.node.Source(f.Key.Addr.Addr().Is6()) // see applySettings
	}
	for _, share := range choice.Shares {
		pool := p.pools[share.Pool]
		pool.Serves = append(pool.Serves, f.Key)
		pool.HasDNAT = pool.HasDNAT || len(f.SteeredFrom) > 0 || f.TargetPort != 0
	}
}

// markFor returns a new pool's mark, and records the pool under it. The mark is a hash of what the pool is for, so it needs no
// store and is the same after a restart.
//
// The scheduler is part of that hash. A new scheduler then gets a new pool while the old pool drains, and no connection meets a virtual
// server that is between two schedulers. Under affinity the pool must stay, since it remembers the clients.
func (p *planner) markFor(pool *Frontend) uint32 {
	scheduler := pool.Settings.Scheduler
	if pool.Settings.Flags&ipvs.Persistent != 0 {
		scheduler = ""
	}
	for attempt := 0; ; attempt++ {
		sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %s %d %s %s %d", p.service.Name, p.service.UID, pool.Pool.Of, pool.Kind, pool.Pool.Group, scheduler, attempt))
		// The top bit stays clear, because ipvsadm prints a mark as a signed number.
		record := PoolRecord{Mark: binary.BigEndian.Uint32(sum[:])%poolBit | poolBit, Of: pool.Pool.Of}
		if p.pools[record.Key()] == nil && !slices.Contains(p.takenMarks, record.Key()) {
			p.pools[record.Key()] = pool.Pool
			return record.Mark
		}
	}
}

// retirePools keeps the former pools of a port in the plan, with no chosen endpoint, so that their connections go on.
// all holds the port's endpoints. The former pools of a port that is gone are left out, and so are deleted like that port's virtual servers.
func (p *planner) retirePools(clusterIP netip.Addr, port *cluster.ServicePort, all Endpoints, frontends []Frontend) {
	of := recordOf(clusterIP, port)
	for _, record := range p.formerPools {
		// One pool may serve the ranges of several protocols, now or before.
		ofPort := record.Of.Addr == of.Addr && (record.Of.Protocol == of.Protocol || of.Addr.Port() == 0 && !p.plansRangesOf(record.Of.Protocol))
		if !ofPort || p.pools[record.Key()] != nil || slices.Contains(p.takenMarks, record.Key()) {
			continue
		}
		pool := &Pool{PoolRecord: record, All: all, Retired: true}
		for i := range frontends {
			pool.Serves = append(pool.Serves, frontends[i].Key)
			pool.HasDNAT = pool.HasDNAT || len(frontends[i].SteeredFrom) > 0
		}
		drained := *port
		drained.Protocol = record.Of.Protocol
		p.pools[record.Key()] = pool
		p.plan.Pools = append(p.plan.Pools, Frontend{Key: record.Key(), Kind: ClusterIP, Placement: Own, Port: &drained, Pool: pool})
	}
}
