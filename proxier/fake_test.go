package proxier

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/direct"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// fake is a kernel in memory. It refuses what the real clients refuse, with the same errno.
type fake struct {
	mu          sync.Mutex
	virtuals    map[ipvs.Key]*fakeVirtual
	connections map[netip.Addr]ipvs.RealServer // the counts of every real server at an address
	bound       map[netip.Addr]bool            // nil without the device
	routes      map[ipvs.SourceRoute]bool
	fragmenting []netip.Addr // each address, as often as AllowFragments got it
	sets        map[string]*fakeSet
	elements    map[netfilter.Element]bool // nil without the table
	installed   netfilter.Config
	// firewallChanged makes the rules outdated until they are updated.
	firewallChanged bool
	// installing stands for an Install beside the loop.
	installing bool
	flows      map[ipvs.Protocol][]conntrack.Flow
	// lacks names a scheduler that it does not have. If secretive, only a write tells.
	lacks     string
	secretive bool
	// cannotStart names a scheduler that fails once the old one is unbound.
	cannotStart string
	// invalid is the start of the real servers' addresses that it takes for no host's.
	invalid string

	tunnelDevices plan.PerFamily[bool]
	tunnelInUse   bool
	tunnelFault   error
	created       int // counts the real servers
}

type fakeVirtual struct {
	settings ipvs.Settings
	reals    map[netip.AddrPort]fakeReal
}

type fakeReal struct {
	ipvs.RealServer
	number int // in the order of creation
	// lastWeight is the one by which mh builds its table.
	lastWeight uint32
}

type fakeSet struct {
	ipset.Set
	entries map[ipset.Entry]bool
}

func newFake() *fake {
	return &fake{
		virtuals: map[ipvs.Key]*fakeVirtual{}, connections: map[netip.Addr]ipvs.RealServer{}, sets: map[string]*fakeSet{},
		routes: map[ipvs.SourceRoute]bool{}, flows: map[ipvs.Protocol][]conntrack.Flow{},
	}
}

func (f *fake) kernel() Kernel {
	return Kernel{IPVS: fakeIPVS{f}, Device: fakeDevice{f}, Sets: fakeSets{f}, Rules: fakeRules{f}, Flows: f, Order: fakeOrder{f}}
}

// lock takes the lock, and returns what releases it.
func (f *fake) lock() func() {
	f.mu.Lock()
	return f.mu.Unlock
}

func each[T any](items []T, do func(T) error) []error {
	errs := make([]error, len(items))
	for i, item := range items {
		errs[i] = do(item)
	}
	return errs
}

func (f *fake) setConnections(endpoint string, active, inactive uint32) {
	defer f.lock()()
	f.connections[ip(endpoint)] = ipvs.RealServer{Active: active, Inactive: inactive}
}

// setTotal sets how many connections an endpoint has ever had.
func (f *fake) setTotal(endpoint string, connections uint64) {
	defer f.lock()()
	f.connections[ip(endpoint)] = ipvs.RealServer{Stats: ipvs.Stats{Connections: connections}}
}

func (f *fake) endConnections() {
	defer f.lock()()
	clear(f.connections)
}

func (f *fake) deleteDevice() {
	defer f.lock()()
	f.bound = nil
	clear(f.routes)
}

// flushFirewall removes the table, and then the ipsets that it no longer holds on to.
func (f *fake) flushFirewall() {
	defer f.lock()()
	f.elements = nil
	clear(f.sets)
}

func (f *fake) installedRules() netfilter.Config {
	defer f.lock()()
	return f.installed
}

func (f *fake) addFlows(flows ...conntrack.Flow) { f.addFlowsOf(ipvs.UDP, flows...) }

func (f *fake) addFlowsOf(protocol ipvs.Protocol, flows ...conntrack.Flow) {
	defer f.lock()()
	f.flows[protocol] = append(f.flows[protocol], flows...)
}

func (f *fake) udpFlows() []conntrack.Flow { return f.flowsOf(ipvs.UDP) }

func (f *fake) flowsOf(protocol ipvs.Protocol) []conntrack.Flow {
	defer f.lock()()
	return slices.Clone(f.flows[protocol])
}

func (f *fake) Delete(_ context.Context, filter conntrack.Filter, stale func(conntrack.Flow) bool) (int, error) {
	defer f.lock()()
	protocol := ipvs.Protocol(filter.Protocol)
	before := len(f.flows[protocol])
	f.flows[protocol] = slices.DeleteFunc(f.flows[protocol], func(flow conntrack.Flow) bool {
		return flow.Destination.Addr().Is6() == filter.IPv6 && (!filter.Unreplied || !flow.Replied) && stale(flow)
	})
	return before - len(f.flows[protocol]), nil
}

type fakeIPVS struct{ *fake }

func (f fakeIPVS) VirtualServers() ([]ipvs.VirtualServer, error) {
	defer f.lock()()
	var all []ipvs.VirtualServer
	for key, virtual := range f.virtuals {
		all = append(all, ipvs.VirtualServer{Key: key, Settings: virtual.settings})
	}
	return all, nil
}

func (f fakeIPVS) Summaries() (all []ipvs.Summary, _ error) {
	defer f.lock()()
	for key, virtual := range f.virtuals {
		if key.Addr.Addr().Is4() {
			all = append(all, ipvs.Summary{Key: key, Settings: virtual.settings, RealServers: len(virtual.reals)})
		}
	}
	return all, nil
}

func (f fakeIPVS) VirtualServer(key ipvs.Key) (ipvs.VirtualServer, bool, error) {
	defer f.lock()()
	if virtual := f.virtuals[key]; virtual != nil {
		return ipvs.VirtualServer{Key: key, Settings: virtual.settings}, true, nil
	}
	return ipvs.VirtualServer{}, false, nil
}

func (f fakeIPVS) RealServers(key ipvs.Key) ([]ipvs.RealServer, error) {
	defer f.lock()()
	var all []ipvs.RealServer
	if virtual := f.virtuals[key]; virtual != nil {
		for _, server := range slices.SortedFunc(maps.Values(virtual.reals), func(a, b fakeReal) int { return b.number - a.number }) {
			counts := f.connections[server.Addr.Addr()]
			server.Active = counts.Active
			server.Inactive = counts.Inactive
			server.Stats = counts.Stats
			all = append(all, server.RealServer)
		}
	}
	return all, nil
}

func (f fakeIPVS) CheckScheduler(name string) error {
	defer f.lock()()
	switch {
	case name != f.lacks:
		return nil
	case f.secretive:
		return unix.ENOMEM
	default:
		return ipvs.ErrNoScheduler
	}
}

func (f fakeIPVS) Apply(ops []ipvs.Op) []error {
	defer f.lock()()
	return each(ops, f.apply)
}

func (f fakeIPVS) apply(op ipvs.Op) error {
	virtual := f.virtuals[op.Key]
	switch {
	case f.lacks != "" && op.Settings.Scheduler == f.lacks:
		return ipvs.ErrNoScheduler
	case op.Verb == ipvs.CreateVirtual && virtual != nil:
		return unix.EEXIST
	case op.Verb == ipvs.CreateVirtual:
		f.virtuals[op.Key] = &fakeVirtual{settings: op.Settings, reals: map[netip.AddrPort]fakeReal{}}
	case op.Verb == ipvs.DeleteVirtual:
		delete(f.virtuals, op.Key)
	case op.Verb == ipvs.DeleteReal:
		if virtual != nil {
			delete(virtual.reals, op.Real)
		}
	case virtual == nil:
		return unix.ESRCH
	case f.invalid != "" && strings.HasPrefix(op.Real.String(), f.invalid):
		return unix.EINVAL
	case op.Verb == ipvs.UpdateVirtual && op.Settings.Scheduler == f.cannotStart:
		virtual.settings.Scheduler = "none"
		return unix.EINVAL
	case op.Verb == ipvs.UpdateVirtual:
		virtual.settings = op.Settings
	default:
		f.created++
		return virtual.putReal(op, f.created)
	}
	return nil
}

func (v *fakeVirtual) putReal(op ipvs.Op, number int) error {
	switch _, there := v.reals[op.Real]; {
	case op.Real.Addr().Is6() != op.Key.Addr.Addr().Is6():
		return unix.EINVAL
	case op.Verb == ipvs.CreateReal && there:
		return unix.EEXIST
	case op.Verb == ipvs.UpdateReal && !there:
		return unix.ENOENT
	}
	last := v.reals[op.Real]
	v.reals[op.Real] = fakeReal{
		ipvs.RealServer{Addr: op.Real, Weight: op.Weight, UpperThreshold: op.UpperThreshold, Forwarding: op.Forwarding, Encapsulation: op.Encapsulation},
		cmp.Or(last.number, number), cmp.Or(op.Weight, last.lastWeight),
	}
	return nil
}

type fakeDevice struct{ *fake }

func (f fakeDevice) Ensure() error {
	defer f.lock()()
	if f.bound == nil {
		f.bound = map[netip.Addr]bool{}
	}
	return nil
}

func (f fakeDevice) Addresses() ([]netip.Addr, error) {
	defer f.lock()()
	return slices.Collect(maps.Keys(f.bound)), nil
}

func (f fakeDevice) Bind(addrs []netip.Addr) []error {
	defer f.lock()()
	return each(addrs, func(addr netip.Addr) error {
		if f.bound == nil {
			return unix.ENODEV
		}
		f.bound[addr] = true
		return nil
	})
}

func (f fakeDevice) Unbind(addrs []netip.Addr) []error {
	defer f.lock()()
	return each(addrs, func(addr netip.Addr) error { delete(f.bound, addr); return nil })
}

func (f fakeDevice) AllowFragments(addrs []netip.Addr) error {
	defer f.lock()()
	f.fragmenting = append(f.fragmenting, addrs...)
	return nil
}

func (f fakeDevice) SourceRoutes() ([]ipvs.SourceRoute, error) {
	defer f.lock()()
	return slices.Collect(maps.Keys(f.routes)), nil
}

func (f fakeDevice) AddSourceRoutes(routes []ipvs.SourceRoute) []error {
	defer f.lock()()
	return each(routes, func(route ipvs.SourceRoute) error {
		if f.bound == nil {
			return unix.ENODEV
		}
		f.routes[route] = true
		return nil
	})
}

func (f fakeDevice) RemoveSourceRoutes(routes []ipvs.SourceRoute) []error {
	defer f.lock()()
	return each(routes, func(route ipvs.SourceRoute) error { delete(f.routes, route); return nil })
}

type fakeSets struct{ *fake }

func (f fakeSets) Ensure(set ipset.Set) error {
	defer f.lock()()
	if have := f.sets[set.Name]; have == nil || have.Set != set {
		f.sets[set.Name] = &fakeSet{Set: set, entries: map[ipset.Entry]bool{}}
	}
	return nil
}

func (f fakeSets) Entries(set ipset.Set) ([]ipset.Entry, error) {
	defer f.lock()()
	switch have := f.sets[set.Name]; {
	case have == nil:
		return nil, nil
	case have.Set != set:
		return nil, ipset.ErrWrongType
	default:
		return slices.Collect(maps.Keys(have.entries)), nil
	}
}

func (f fakeSets) Size(set ipset.Set) (int, error) {
	entries, _ := f.Entries(set)
	return len(entries), nil
}

func (f fakeSets) Contains(set ipset.Set, entry ipset.Entry) (bool, error) {
	defer f.lock()()
	found := f.sets[set.Name]
	return found != nil && found.entries[entry], nil
}

func (f fakeSets) Apply(ops []ipset.Op) []error {
	defer f.lock()()
	return each(ops, func(op ipset.Op) error {
		have := f.sets[op.Set.Name]
		err := op.Set.ValidateEntry(op.Entry)
		switch {
		case err != nil:
			return err
		case have == nil && !op.Delete:
			return unix.ENOENT
		case have == nil:
		case op.Delete:
			delete(have.entries, op.Entry)
		default:
			have.entries[op.Entry] = true
		}
		return nil
	})
}

type fakeRules struct{ *fake }

func (f fakeRules) Install(config netfilter.Config) error {
	defer f.lock()()
	for _, id := range kubeproxy.Sets(config.IPv6) {
		if f.sets[id.Set().Name] == nil {
			return unix.ENOENT
		}
	}
	if f.elements == nil {
		f.elements = map[netfilter.Element]bool{}
	}
	f.installed = config
	maps.DeleteFunc(f.elements, func(e netfilter.Element, _ bool) bool { return !f.hasSetOf(e) })
	return nil
}

func (f fakeRules) Status() (netfilter.Status, error) {
	defer f.lock()()
	switch {
	case f.installing:
		return netfilter.Installing, nil
	case f.elements == nil:
		return netfilter.Damaged, nil
	case f.firewallChanged:
		return netfilter.Outdated, nil
	default:
		return netfilter.InPlace, nil
	}
}

func (f fakeRules) Update() (repaired bool, err error) {
	defer f.lock()()
	f.firewallChanged = false
	return false, nil
}

func (f fakeRules) Elements(bool) ([]netfilter.Element, error) {
	defer f.lock()()
	return slices.Collect(maps.Keys(f.elements)), nil
}

func (f fakeRules) Add(elements []netfilter.Element) []error {
	defer f.lock()()
	return each(elements, func(element netfilter.Element) error {
		if f.elements == nil || !f.hasSetOf(element) {
			return unix.ENOENT
		}
		maps.DeleteFunc(f.elements, func(have netfilter.Element, _ bool) bool { return replaces(element, have) })
		f.elements[element] = true
		return nil
	})
}

// replaces reports whether netfilter.Client.Add deletes the element old to make room for added.
func replaces(added, old netfilter.Element) bool {
	if added.Set != old.Set {
		return false
	}
	switch added.Set {
	case netfilter.PortRanges:
		ports := func(e netfilter.Element) cluster.PortRange {
			return portRange(e.Key.Protocol, e.Key.Addr.Port(), e.LastPort)
		}
		return added.Key.Addr.Addr() == old.Key.Addr.Addr() && ports(added).Overlaps(ports(old))
	case netfilter.Pools:
		return added.Key.Fwmark == old.Key.Fwmark && added.Key.Addr.Addr().Is6() == old.Key.Addr.Addr().Is6()
	case direct.DeliverTo:
		return added.Key == old.Key && added.Target.Addr() == old.Target.Addr()
	default:
		return added.Key == old.Key && (added.Set.Forwards() || added.Set == netfilter.TargetPorts)
	}
}

func (f fakeRules) Remove(elements []netfilter.Element) []error {
	defer f.lock()()
	return each(elements, func(element netfilter.Element) error { delete(f.elements, element); return nil })
}

func (fakeRules) Bypass(ipvs.Key, netip.AddrPort) error { return nil }
func (fakeRules) EndBypass(ipvs.Key) error              { return nil }
