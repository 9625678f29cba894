// Package offload hands the long flows of some Services to an nftables flowtable. The kernel then forwards their packets as they
// come in, past routing, conntrack, IPVS and all rules. docs/offload.md is the manual.
//
// A flowtable translates only a flow that has a DNAT, and IPVS sets none. So package plan has such a Service's ClusterIP translated
// to another port, from which a pool takes the flow (plan/offload.go).
//
// A chain in our main table points out the packets of long flows (rules.go). A table of its own has the flowtable (table.go).
package offload

import (
	"context"
	"sync/atomic"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Flowtable is the table that has the flowtable. Table implements it.
type Flowtable interface {
	feature.Device
	// FollowLinks keeps the flowtable's devices in step with the node's, until ctx ends. It passes each failure to report, and tries again.
	FollowLinks(ctx context.Context, report func(error))
}

// Feature has rules, a set and a Flowtable only while some frontend offloads its flows.
type Feature struct {
	feature.Base
	sets     feature.Sets
	table    Flowtable
	withIPv6 bool
	loop     feature.Loop
	demand   feature.Demand[nft.Family]

	// on tells Run whether the Flowtable is wanted. switched is raised when that changes.
	on       atomic.Bool
	switched wait.Signal
}

// New returns the Feature. withIPv6 is set if the kernel can proxy that family too.
func New(sets feature.Sets, table Flowtable, withIPv6 bool) *Feature {
	return &Feature{sets: sets, table: table, withIPv6: withIPv6, demand: feature.Demand[nft.Family]{}, switched: wait.NewSignal()}
}

// Start keeps an earlier proxy's rules and flowtable, so that its flows stay offloaded.
func (f *Feature) Start(_ context.Context, loop feature.Loop) error {
	f.loop = loop
	return feature.KeepFamiliesIn(f.demand, f.sets, Frontends, f.withIPv6)
}

// Run follows the node's devices while the Flowtable is wanted.
func (f *Feature) Run(ctx context.Context) {
	for ctx.Err() == nil {
		untilSwitched, cancel := context.WithCancel(ctx)
		go func() {
			defer cancel()
			select {
			case <-ctx.Done():
			case <-f.switched:
			}
		}()
		if f.on.Load() {
			f.table.FollowLinks(untilSwitched, func(err error) { f.loop.Report().Failed(metrics.Rules, err) })
		}
		<-untilSwitched.Done()
	}
}

// AppendElements implements feature.Feature.
func (*Feature) AppendElements(elements []netfilter.Element, frontend *plan.Frontend) []netfilter.Element {
	if !frontend.Offloads {
		return elements
	}
	return append(elements, netfilter.Element{Set: Frontends, Key: frontend.Key})
}

// BeforeWrites implements feature.Feature.
func (f *Feature) BeforeWrites(sync *feature.Sync) {
	feature.CountFamilies(f.demand, sync, func(frontend *plan.Frontend) bool { return frontend.Offloads })
	on := len(f.demand) > 0
	if f.on.Swap(on) != on {
		f.switched.Raise()
	}
}

// Devices returns the Flowtable. The loop creates, watches and deletes it as it does a network device.
func (f *Feature) Devices() []feature.DeviceWish {
	return []feature.DeviceWish{{Device: f.table, Wanted: len(f.demand) > 0}}
}

// Rules returns nil while no frontend offloads its flows.
func (f *Feature) Rules() netfilter.Extension {
	if len(f.demand) == 0 {
		return nil
	}
	return rules{IPv4: f.demand.Needs(nft.IPv4), IPv6: f.demand.Needs(nft.IPv6)}
}

// AfterWrites has the next sync remove the rules that are no longer needed.
func (f *Feature) AfterWrites(sync *feature.Sync) { f.demand.Release(sync) }

// CleanUp deletes the Flowtable. Conntrack carries its flows from then on.
func (f *Feature) CleanUp() error { return f.table.Delete() }
