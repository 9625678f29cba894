// Package pools has the packet rules send new connections to pools: the virtual servers that match a packet's mark.
// Pools serve port ranges, and hold shares in percent. proxier/plan/pools.go decides which pools there are, and the loop
// writes them like any other virtual server.
//
// This feature keeps the rules in the kernel while there is a pool, gives the frontends their elements,
// and tells each plan of its former pools until those have drained.
package pools

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Feature implements feature.Feature.
type Feature struct {
	feature.Base
	sets     feature.Sets
	store    *cluster.Store
	withIPv6 bool
	loop     feature.Loop

	// inherited holds, by ClusterIP, the pools that an earlier proxy has left. It is nil after the first sync.
	inherited map[netip.Addr][]plan.PoolRecord
	planned   map[cluster.Name][]*plan.Pool
	// retiring names the Services that have a retired pool.
	retiring sets.Set[cluster.Name]
	// retired is raised when retiring is not empty.
	retired wait.Signal

	demand feature.Demand[part]
}

// part is a part of the rules that only some Services need.
type part uint8

const (
	pools part = iota
	portRanges
	targetPorts
)

// New returns the Feature.
func New(kernel feature.Sets, store *cluster.Store, withIPv6 bool) *Feature {
	return &Feature{
		sets: kernel, demand: feature.Demand[part]{}, store: store, withIPv6: withIPv6,
		planned: map[cluster.Name][]*plan.Pool{}, retiring: sets.New[cluster.Name](), retired: wait.NewSignal(),
	}
}

// Start reads which pools an earlier proxy has left, and keeps the rules that it had until the Services have been planned.
func (f *Feature) Start(_ context.Context, loop feature.Loop) error {
	f.loop = loop
	f.inherited = map[netip.Addr][]plan.PoolRecord{}
	for _, family := range nft.Families(f.withIPv6) {
		for set, needed := range map[netfilter.Set]part{
			netfilter.Pools: pools, netfilter.PortRanges: portRanges, netfilter.TargetPorts: targetPorts, netfilter.SteerToTargetPorts: targetPorts,
		} {
			elements, err := f.sets.ElementsIn(family, set)
			if err != nil {
				return err
			}
			for _, e := range elements {
				f.demand.Keep(needed)
				if clusterIP := e.Key.Addr.Addr(); set == netfilter.Pools {
					f.inherited[clusterIP] = append(f.inherited[clusterIP], recordOf(e))
				}
			}
		}
	}
	// An urgent Service is written before BeforeWrites is first called.
	if slices.ContainsFunc(f.store.Services(), func(s *cluster.Service) bool { return plan.Urgent(s) && plan.AsksForPools(s) }) {
		f.demand.Keep(pools)
	}
	return nil
}

// Describe lists the Service's pools that still have real servers.
func (f *Feature) Describe(name cluster.Name, observed *feature.Observed) {
	var records []plan.PoolRecord
	if known := f.planned[name]; known != nil {
		for _, pool := range known {
			records = append(records, pool.PoolRecord)
		}
	} else if len(f.inherited) > 0 {
		if service, _ := f.store.Service(name); service != nil {
			for _, clusterIP := range service.ClusterIPs {
				records = append(records, f.inherited[clusterIP]...)
			}
		}
	}
	observed.FormerPools = slices.DeleteFunc(records, f.isEmpty)
}

func (f *Feature) isEmpty(pool plan.PoolRecord) bool { return !f.loop.HasRealServers(pool.Key()) }

// BeforeWrites notes the pools of the new plans, and decides which rules are needed.
func (f *Feature) BeforeWrites(sync *feature.Sync) {
	f.inherited = nil
	f.demand.Count(sync, partsOf)
	for _, change := range sync.Planned {
		if more := len(change.New.Pools) - len(change.Old.Pools); more != 0 {
			f.demand[pools] += more
		}
		delete(f.planned, change.Name)
		f.retiring.Delete(change.Name)
		for i := range change.New.Pools {
			pool := change.New.Pools[i].Pool
			f.planned[change.Name] = append(f.planned[change.Name], pool)
			if pool.Retired {
				f.retiring.Insert(change.Name)
				f.retired.Raise()
			}
		}
	}
}

func partsOf(frontend *plan.Frontend) []part {
	switch {
	case len(frontend.Ranges) > 0:
		return []part{portRanges}
	case frontend.TargetPort != 0:
		return []part{targetPorts}
	default:
		return nil
	}
}

// Rules returns nil while no Service has a pool or a port range.
func (f *Feature) Rules() netfilter.Extension {
	if len(f.demand) == 0 {
		return nil
	}
	return netfilter.PoolRules{PortRanges: f.demand.Needs(portRanges), TargetPorts: f.demand.Needs(targetPorts)}
}

// AfterWrites has the next sync remove the rules that are no longer needed.
func (f *Feature) AfterWrites(sync *feature.Sync) { f.demand.Release(sync) }

// Run has a Service planned again once one of its retired pools is empty. The new plan lacks that pool, so the loop deletes it.
func (f *Feature) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.retired:
			wait.Sleep(ctx, time.Second)
			f.loop.Post(ctx, f.dropEmptyPools)
		}
	}
}

func (f *Feature) dropEmptyPools() {
	due := slices.DeleteFunc(slices.Collect(maps.Keys(f.retiring)), func(name cluster.Name) bool {
		return !slices.ContainsFunc(f.planned[name], func(pool *plan.Pool) bool { return pool.Retired && f.isEmpty(pool.PoolRecord) })
	})
	if len(due) > 0 {
		f.loop.Replan(due)
	}
	if len(f.retiring) > 0 {
		f.retired.Raise()
	}
}
