package proxier

import (
	"errors"
	"maps"
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// sharedObjects holds the kernel objects that several frontends may need, and the prerequisites of them all.
type sharedObjects struct {
	kernel  Kernel
	ipv6    bool
	servers *serverTable // which some writes wait for
	report  reporter

	prerequisites
	sets      setTables
	elements  *refCounts[netfilter.Element]
	addresses *refCounts[netip.Addr]
	routes    *refCounts[ipvs.SourceRoute]
	datagrams datagramAddrs

	tunnels        plan.PerFamily[tunnel]
	failedTunnels  retries[*tunnel]
	deliveredUntil map[netfilter.Element]time.Time
	knowsNodes     bool

	// rulesWereGone is set from a loss of rules or set entries until the flows of that time are swept.
	rulesWereGone bool
}

func newSharedObjects(options Options, servers *serverTable, report reporter) *sharedObjects {
	elements := newRefCounts[netfilter.Element](metrics.Rules)
	elements.hasCopy = func(e netfilter.Element) bool { return e.Set == netfilter.Guarded } // in the table that outlives a flush
	return &sharedObjects{
		kernel: options.Kernel, ipv6: options.IPv6, servers: servers, report: report,
		sets:           newSetTables(options.IPv6),
		elements:       elements,
		addresses:      newRefCounts[netip.Addr](metrics.Addresses),
		routes:         newRefCounts[ipvs.SourceRoute](metrics.Addresses),
		datagrams:      newDatagramAddrs(),
		deliveredUntil: map[netfilter.Element]time.Time{},
		tunnels:        plan.PerFamily[tunnel]{IPv6: tunnel{ipv6: true}},
	}
}

// adopt reads what the kernel holds. The elements are read when the rules are installed.
func (o *sharedObjects) adopt() error {
	for _, table := range o.sets.ordered {
		// A set of the wrong type has nothing to adopt, and ensureRules replaces it.
		if err := table.learn(o.kernel.Sets.Entries(table.set)); err != nil && !errors.Is(err, ipset.ErrWrongType) {
			return err
		}
	}
	if err := o.addresses.learn(o.kernel.Device.Addresses()); err != nil {
		return err
	}
	return o.routes.learn(o.kernel.Device.SourceRoutes())
}

// count notes that a frontend, unless it is nil, has come, with 1, or gone, with -1.
func (o *sharedObjects) count(frontend *plan.Frontend, change int32) {
	if frontend == nil {
		return
	}
	o.sets.count(SetEntries(frontend), change)
	o.countElements(elementsOf(frontend), change)
	if frontend.Placement == plan.Bound {
		o.addresses.count(frontend.Key.Addr.Addr(), change)
	}
	if frontend.NodeSource.IsValid() {
		o.routes.count(ipvs.SourceRoute{Addr: frontend.Key.Addr.Addr(), Source: frontend.NodeSource}, change)
	}
	o.datagrams.count(frontend, int(change))
	if frontend.Receives {
		o.tunnels.Of(frontend.Key.Addr.Addr().Is6()).count(int(change))
	}
}

func (o *sharedObjects) countElements(elements []netfilter.Element, change int32) {
	for _, element := range elements {
		o.elements.count(element, change)
	}
}

// unguarded reports whether a virtual server would admit clients that its source ranges do not.
func (o *sharedObjects) unguarded(server *virtualServer) bool {
	return server.want.Guarded() && (!o.sets.has(kubeproxy.EntryFor(kubeproxy.Guarded, server.key)) || o.rules == nil)
}

// addElements holds back those that would lead around a guard that is not in place.
func (o *sharedObjects) addElements(r *round) {
	pastGuard := func(e netfilter.Element) bool {
		return e.Set == netfilter.SteerTo && o.unguarded(o.servers.byKey[e.Key])
	}
	o.elements.write(r, o.elements.additions(pastGuard), present, o.kernel.Rules.Add)
}

func (o *sharedObjects) removeElements(r *round) {
	o.elements.write(r, o.elements.removals(func(e netfilter.Element) bool { return o.tunnelStillNeeds(e, r.now) }), absent, o.kernel.Rules.Remove)
	maps.DeleteFunc(o.deliveredUntil, func(e netfilter.Element, _ time.Time) bool {
		return o.elements.users(e) > 0 || o.elements.state(e) == absent
	})
}

// requeue gives the failed writes another try, if they are due by a time.
func (o *sharedObjects) requeue(by time.Time) {
	o.addresses.requeue(by)
	o.routes.requeue(by)
	o.elements.requeue(by)
	o.sets.requeue(by)
}

// nextRetry returns when the first failed write is due, or the zero time.
func (o *sharedObjects) nextRetry() (next time.Time) {
	for _, due := range [...]time.Time{o.failed.next, o.failedTunnels.next, o.addresses.waiting.next, o.routes.waiting.next, o.elements.waiting.next} {
		next = earlier(next, due)
	}
	for _, table := range o.sets.ordered {
		next = earlier(next, table.waiting.next)
	}
	return next
}

// lacks says why the kernel lacks one of the shared objects that a frontend needs to forward, or returns nil.
func (o *sharedObjects) lacks(frontend *plan.Frontend) error {
	var cause error
	note := func(err error) {
		if cause == nil || err != nil && errors.Is(cause, errHeldBack) {
			cause = err
		}
	}
	for _, entry := range SetEntries(frontend) {
		note(o.sets.byID[entry.Set].lacks(entry.Entry))
	}
	for _, element := range elementsOf(frontend) {
		note(o.elements.lacks(element))
	}
	if frontend.Placement == plan.Bound {
		note(o.addresses.lacks(frontend.Key.Addr.Addr()))
	}
	return cause
}

// lacking yields the Services for which a write of a shared object has failed. An
// object does not know its Services, so this walks them all.
func (o *sharedObjects) lacking(yield func(*cluster.Service, error) bool) {
	for _, server := range o.servers.byKey {
		if server.want == nil {
			continue
		}
		if err := o.lacks(server.want); err != nil && !errors.Is(err, errHeldBack) && !yield(server.owner, err) {
			return
		}
	}
}
