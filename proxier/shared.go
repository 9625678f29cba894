package proxier

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// sharedObjects holds the kernel objects that several frontends may need, each kind in a countedTable.
// It also holds the prerequisites of all frontends: kube-ipvs0, the ipsets themselves and the rules.
type sharedObjects struct {
	kernel   Kernel
	ipv6     bool
	servers  *serverTable // some writes wait for a virtual server
	report   reporter
	features features

	prerequisites
	sets      setTables
	elements  *countedTable[netfilter.Element]
	addresses *countedTable[netip.Addr]
	routes    *countedTable[ipvs.SourceRoute]
	tables    tableGroups
	datagrams datagramAddrs
	// choosers counts, for each pool, the wanted elements that name it.
	choosers map[ipvs.Key]int32

	// rulesWereGone is set when rules or ipset entries were found missing. It is cleared once
	// the loop has requested a check of the conntrack entries that were made meanwhile.
	rulesWereGone bool
}

// tableGroups lists the counted tables, grouped as the audit reads them. The lists never change.
type tableGroups struct {
	sets, elements, device []table
	all                    []table
}

func newSharedObjects(options Options, servers *serverTable, report reporter) *sharedObjects {
	o := &sharedObjects{
		kernel: options.Kernel, ipv6: options.IPv6, servers: servers, report: report, features: options.Features,
		sets:      newSetTables(options.Kernel, options.IPv6),
		elements:  newCountedTable(options.Kernel.elementTable(options.IPv6)),
		addresses: newCountedTable(options.Kernel.addressTable()),
		routes:    newCountedTable(options.Kernel.routeTable()),
		datagrams: newDatagramAddrs(),
		choosers:  map[ipvs.Key]int32{},
	}
	o.addresses.onWritten = o.addressWritten
	o.addresses.onMissing = servers.sweepFlowsTo
	for _, t := range o.sets.all {
		t.onMissing = func([]ipset.Entry) { o.rulesWereGone = true }
		o.tables.sets = append(o.tables.sets, t)
	}
	o.tables.elements = []table{o.elements}
	o.tables.device = []table{o.addresses, o.routes}
	o.tables.all = slices.Concat(o.tables.sets, o.tables.elements, o.tables.device)
	return o
}

// addressWritten is called after each try to bind or unbind an address.
func (o *sharedObjects) addressWritten(addr netip.Addr, to presence, err error) {
	if to != present {
		return
	}
	o.datagrams.noteNewRoute(addr)
	if err != nil {
		o.device = false // the cause may be that kube-ipvs0 is gone
	}
}

// adopt reads what an earlier proxy left in the kernel. The elements are left to installRules.
func (o *sharedObjects) adopt() error {
	for _, t := range slices.Concat(o.tables.sets, o.tables.device) {
		// An ipset of the wrong type has nothing to adopt, and installRules replaces it.
		if _, err := t.adopt(); err != nil && !errors.Is(err, ipset.ErrWrongType) {
			return err
		}
	}
	return nil
}

// count adds a frontend to the users of its objects if change is 1, and removes it if change is -1. The frontend may be nil.
func (o *sharedObjects) count(frontend *plan.Frontend, change int32) {
	if frontend == nil {
		return
	}
	o.sets.count(SetEntries(frontend), change)
	o.countElements(o.features.elementsOf(frontend), change)
	if frontend.Placement == plan.Bound {
		o.addresses.count(frontend.Key.Addr.Addr(), change)
	}
	if frontend.NodeSource.IsValid() {
		o.routes.count(ipvs.SourceRoute{Addr: frontend.Key.Addr.Addr(), Source: frontend.NodeSource}, change)
	}
	o.datagrams.count(frontend, int(change))
}

func (o *sharedObjects) countElements(elements []netfilter.Element, change int32) {
	for _, element := range elements {
		o.elements.count(element, change)
		o.countChooser(element, change)
	}
}

// requeue queues again, in every table, the failed writes that are due by the given time, and all writes that were put off untried.
func (o *sharedObjects) requeue(by time.Time) {
	for _, t := range o.tables.all {
		t.requeue(by)
	}
}

// nextRetry returns when the first retry of a shared object or a prerequisite is due, or the zero time if none waits.
func (o *sharedObjects) nextRetry() time.Time {
	next := o.failed.next
	for _, t := range o.tables.all {
		next = earlier(next, t.nextRetry())
	}
	return next
}

// lacks returns why the kernel lacks an ipset entry, an element or the address of a frontend, or nil if the kernel has them all.
// It does not check routes. It prefers a failed write's error, which names the cause, to errHeldBack, which only says "not tried yet".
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
	for _, element := range o.features.elementsOf(frontend) {
		note(o.elements.lacks(element))
	}
	if frontend.Placement == plan.Bound {
		note(o.addresses.lacks(frontend.Key.Addr.Addr()))
	}
	return cause
}

// lacking yields each Service that needs a shared object whose write has failed.
// An object does not know its Services, so this walks all virtual servers.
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
