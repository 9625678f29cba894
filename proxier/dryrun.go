package proxier

import (
	"context"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
)

// Writes is what a first sync would have written.
type Writes struct {
	IPVS      []ipvs.Op
	Entries   Changes[kubeproxy.SetEntry]
	Elements  Changes[netfilter.Element]
	Addresses Changes[netip.Addr]
	Routes    Changes[ipvs.SourceRoute]
	// Devices names the devices of features that it would have created or mended.
	Devices []string
	// Rules is the configuration that it would have installed, whatever rules the kernel holds.
	Rules netfilter.Config
}

// Changes lists the objects of one kind that a sync would have added and removed.
type Changes[K any] struct{ Added, Removed []K }

// DryRun runs the first sync of a proxy that starts, and the further syncs that large Services and changes of a scheduler need.
// It returns their writes in place of making them.
// Every write counts as a success. DryRun ignores options.Checks, options.Ports and options.Log.
func DryRun(ctx context.Context, options Options) (*Writes, error) {
	w := &Writes{}
	k := &options.Kernel
	k.IPVS = dryIPVS{k.IPVS, w}
	k.Order = dryOrder{dryIPVS{w: w}}
	k.Device = dryDevice{k.Device}
	k.Sets = drySets{k.Sets}
	k.Rules = dryRules{k.Rules, w}
	k.Settings = inert{}
	options.Ports = inert{}

	p := newOneShot(options)
	p.devices.write = w.noteDevice
	noteWrites(p.shared.elements, &w.Elements, itself)
	noteWrites(p.shared.addresses, &w.Addresses, itself)
	noteWrites(p.shared.routes, &w.Routes, itself)
	for _, t := range p.shared.sets.all {
		noteWrites(t.countedTable, &w.Entries, func(e ipset.Entry) kubeproxy.SetEntry { return kubeproxy.SetEntry{Set: t.id, Entry: e} })
	}
	return w, p.syncOnce(ctx)
}

// noteWrites makes a table append its writes to changes, and leave the kernel alone.
func noteWrites[K object, Noted any](t *countedTable[K], changes *Changes[Noted], describe func(K) Noted) {
	noteIn := func(list *[]Noted) func([]K) []error {
		return func(keys []K) []error {
			for _, key := range keys {
				*list = append(*list, describe(key))
			}
			return make([]error, len(keys))
		}
	}
	t.kernel.add = noteIn(&changes.Added)
	t.kernel.remove = noteIn(&changes.Removed)
}

func itself[K any](key K) K { return key }

// The types below replace the writes that belong to no counted table. TestADryRunWritesNothing fails if one is missing.

type dryIPVS struct {
	ipvsClient
	w *Writes
}

func (d dryIPVS) Apply(ops []ipvs.Op) []error {
	d.w.IPVS = append(d.w.IPVS, ops...)
	return make([]error, len(ops))
}

type dryDevice struct{ deviceClient }

func (dryDevice) Ensure() error                     { return nil }
func (dryDevice) AllowFragments([]netip.Addr) error { return nil }

type drySets struct{ setsClient }

func (drySets) Ensure(ipset.Set) error { return nil }

type dryRules struct {
	rulesClient
	w *Writes
}

func (d dryRules) Install(config netfilter.Config) error {
	d.w.Rules = config
	return nil
}

func (dryRules) Bypass(ipvs.Key, netip.AddrPort) error { return nil }
func (dryRules) EndBypass(ipvs.Key) error              { return nil }

type dryOrder struct{ dryIPVS }

func (dryOrder) Recreate([]ipvs.Op) error { return nil }

func (d dryOrder) ApplyWithoutWalk(ops []ipvs.Op) []error { return d.Apply(ops) }

// noteDevice records a wanted device that is missing or damaged.
func (w *Writes) noteDevice(wish feature.DeviceWish) error {
	if !wish.Wanted {
		return nil
	}
	if intact, _ := wish.Device.Intact(); !intact {
		w.Devices = append(w.Devices, wish.Device.Name())
	}
	return nil
}
