package proxier

import (
	"context"
	"errors"
	"net/netip"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// serverTable holds the virtual servers that are wanted or in the kernel, and says which a sync is to look at.
type serverTable struct {
	config     *config.Config
	kernel     Kernel
	report     reporter
	schedulers *ipvs.SchedulerModules

	byKey map[ipvs.Key]*virtualServer
	ipv4  int // how many of those
	// foreign holds the virtual servers that were found in the kernel, and are someone else's.
	foreign map[ipvs.Key]bool

	queue          []*virtualServer // those that the next sync must look at
	backlogs       []*backlog       // those that are pending, in the order of their turns
	backlogPerSync int
	rescheduling   []*virtualServer        // those that may still have another scheduler
	ordered        map[*virtualServer]bool // those whose real servers must stand in order
	unordered      map[*virtualServer]bool // those whose real servers may still be out of order
	// tunnel is how packets are wrapped.
	tunnel  ipvs.Encapsulation
	retries retries[*virtualServer]

	// These are the ones that are polled.
	warming       map[*virtualServer]bool
	draining      map[*virtualServer]int // how many of its real servers
	drainingReals int
}

func newServerTable(options Options, report reporter) *serverTable {
	var tunnel ipvs.Encapsulation
	if options.Config.DirectForwarding == config.DirectGUE {
		tunnel = ipvs.GUE
	}
	return &serverTable{
		tunnel: tunnel, ordered: map[*virtualServer]bool{}, unordered: map[*virtualServer]bool{},
		config: options.Config, kernel: options.Kernel, report: report,
		schedulers:     ipvs.NewSchedulerModules(options.Kernel.IPVS.CheckScheduler),
		byKey:          map[ipvs.Key]*virtualServer{},
		foreign:        map[ipvs.Key]bool{},
		backlogPerSync: backlogPerSync,
		warming:        map[*virtualServer]bool{},
		draining:       map[*virtualServer]int{},
	}
}

// ensure returns the record of a virtual server, making one if needed.
func (t *serverTable) ensure(key ipvs.Key) *virtualServer {
	server := t.byKey[key]
	if server == nil {
		server = &virtualServer{key: key}
		t.byKey[key] = server
		if key.Addr.Addr().Is4() {
			t.ipv4++
		}
		if t.foreign[key] || plan.Foreign(key, t.config.ExcludeCIDRs) { // nothing is remembered of those, so it may exist
			server.state.distrust()
		}
		delete(t.foreign, key)
	}
	return server
}

// remove is for an orphan that is gone.
func (t *serverTable) remove(server *virtualServer) {
	server.state.forget()
	delete(t.byKey, server.key)
	if server.key.Addr.Addr().Is4() {
		t.ipv4--
	}
}

// adopt replaces the table with the kernel's.
func (t *serverTable) adopt(ctx context.Context, ownership Ownership) error {
	found, err := t.kernel.IPVS.VirtualServers()
	if err != nil {
		return err
	}
	t.byKey = make(map[ipvs.Key]*virtualServer, len(found))
	t.ipv4 = 0
	for _, virtual := range found {
		if ctx.Err() != nil {
			return nil
		}
		if t.leaveIfForeign(virtual.Key, ownership) {
			continue
		}
		server := t.ensure(virtual.Key)
		reals, err := t.kernel.IPVS.RealServers(virtual.Key)
		server.learn(true, virtual.Settings, reals)
		if err != nil {
			server.state.distrust() // the first sync tries again
		}
	}
	return nil
}

// reread replaces what is remembered of a virtual server with what the kernel holds.
func (t *serverTable) reread(r *round, server *virtualServer) bool {
	found, exists, err := t.kernel.IPVS.VirtualServer(server.key)
	var reals []ipvs.RealServer
	if exists {
		reals, err = t.kernel.IPVS.RealServers(server.key)
	}
	if err != nil {
		server.state.distrust()
		t.fail(r, server, err)
		return false
	}
	if exists != server.state.exists() || exists && found.Settings != server.settings || !server.remembers(reals) {
		server.flows.stale = true
		if !server.state.unknown() {
			r.drifted = append(r.drifted, server.key)
		}
	}
	server.learn(exists, found.Settings, reals)
	return true
}

// failing yields the virtual servers that wait for a retry, or are being retried by this sync.
func (t *serverTable) failing(yield func(*virtualServer) bool) {
	for server := range t.retries.backoffs {
		if !yield(server) {
			return
		}
	}
}

// sweepFlowsTo has the flows to addresses checked that were found unbound.
// Their packets were routed past IPVS meanwhile, and conntrack remembers that.
func (t *serverTable) sweepFlowsTo(addrs []netip.Addr) {
	unbound := sets.New(addrs...)
	for key, server := range t.byKey {
		if unbound.Has(key.Addr.Addr()) {
			server.flows.stale = true
			t.enqueue(server)
		}
	}
}

// retry has a virtual server looked at again.
func (t *serverTable) retry(server *virtualServer, cause error) {
	if !server.state.retrying || !errors.Is(cause, errHeldBack) {
		t.retries.add(server, cause)
	}
	server.state.awaitRetry()
}

func (t *serverTable) fail(r *round, server *virtualServer, err error) {
	t.retry(server, err)
	r.fail(metrics.IPVS, server.owner, t.retries.backoffs[server])
}

// track notes which of a sync's virtual servers are to be polled or retried.
func (t *serverTable) track(r *round) {
	for server := range r.servers {
		var phases [draining + 1]int
		for i := range server.reals {
			phases[server.reals[i].phase]++
		}
		t.drainingReals += phases[draining] - t.draining[server]
		delete(t.draining, server)
		delete(t.warming, server)
		if phases[draining] > 0 {
			t.draining[server] = phases[draining]
		}
		if phases[warming] > 0 && server.want != nil {
			t.warming[server] = true
		}
		server.state.synced()
		if !server.state.retrying {
			t.retries.remove(server)
		}
	}
}
