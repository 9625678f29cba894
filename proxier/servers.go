package proxier

import (
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// serverTable holds every virtual server that some Service claims (has in its plan) or that the kernel has. It leaves out the
// virtual servers of a neighbour, that is, of another program on this node.
// The queue says which virtual servers need work. A virtual server that is in no class of the queue is as its Service's plan wants it.
type serverTable struct {
	config *config.Config
	kernel Kernel
	report reporter
	probes *probes

	byKey map[ipvs.Key]*virtualServer
	ipv4  int // how many keys of byKey are IPv4
	// foreign holds the virtual servers in the kernel that belong to a neighbour.
	foreign sets.Set[ipvs.Key]

	queue workQueue
	// objectsPerSync is the constant of that name, unless a test has lowered it.
	objectsPerSync int
	// caughtUp names the large Services whose last virtual server has left the class toWriteInTurn.
	caughtUp []cluster.Name

	// sorted holds the virtual servers whose real servers must stay in order.
	sorted sets.Set[*virtualServer]
	// drainingReals is the sum of virtualServer.drainingReals over all virtual servers.
	drainingReals int
}

func newServerTable(options Options, probes *probes, report reporter) *serverTable {
	return &serverTable{
		config: options.Config, kernel: options.Kernel, report: report,
		probes:         probes,
		byKey:          map[ipvs.Key]*virtualServer{},
		foreign:        sets.New[ipvs.Key](),
		queue:          workQueue{created: time.Now()},
		objectsPerSync: objectsPerSync,
		sorted:         sets.New[*virtualServer](),
	}
}

// ensure returns the record of a virtual server. It makes the record if there is none.
func (t *serverTable) ensure(key ipvs.Key) *virtualServer {
	if server := t.byKey[key]; server != nil {
		return server
	}
	server := &virtualServer{key: key}
	t.byKey[key] = server
	if key.Addr.Addr().Is4() {
		t.ipv4++
	}
	// Nothing is remembered of a neighbour's virtual server, so the kernel must be read before the first write.
	if t.foreign.Has(key) || plan.Foreign(key, t.config.ExcludeCIDRs) {
		server.state.distrust()
	}
	t.foreign.Delete(key)
	return server
}

// remove forgets a virtual server that no Service claims and that the kernel no longer has.
func (t *serverTable) remove(server *virtualServer) {
	server.state.forget()
	delete(t.byKey, server.key)
	if server.key.Addr.Addr().Is4() {
		t.ipv4--
	}
}

// adopt replaces the table with the virtual servers that the kernel has. It leaves their real servers unread.
func (t *serverTable) adopt(ownership Ownership) error {
	found, err := t.kernel.IPVS.VirtualServers()
	if err != nil {
		return err
	}
	t.byKey = make(map[ipvs.Key]*virtualServer, len(found))
	t.ipv4 = 0
	for _, virtual := range found {
		if !plan.IsPool(virtual.Key, virtual.Settings) && t.leaveIfForeign(virtual.Key, ownership) {
			continue
		}
		server := t.ensure(virtual.Key)
		server.settings = virtual.Settings
		server.state.listed()
	}
	return nil
}

// reread replaces what is remembered of a virtual server with what the kernel holds. It reports whether the kernel could be read.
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

// sweepFlowsTo has the conntrack entries checked for addresses that were found missing from kube-ipvs0.
// Packets to those addresses were routed past IPVS meanwhile, and conntrack remembers that.
func (t *serverTable) sweepFlowsTo(addrs []netip.Addr) {
	unbound := sets.New(addrs...)
	for key, server := range t.byKey {
		if unbound.Has(key.Addr.Addr()) {
			server.flows.stale = true
			t.enqueue(server)
		}
	}
}

// queueFollowUps runs at the end of a sync. It queues the polls of drains and warm-ups that each of the
// sync's virtual servers now needs. It ends the retries of a virtual server unless this sync has asked for another retry.
func (t *serverTable) queueFollowUps(r *round) {
	for server := range r.servers {
		var phases [draining + 1]int32
		for i := range server.reals {
			phases[server.reals[i].phase]++
		}
		t.drainingReals += int(phases[draining] - server.drainingReals)
		server.drainingReals = phases[draining]
		t.queueDrainPoll(server, r.Now)
		if phases[warming] > 0 && server.want != nil {
			t.queue.put(server, toPollWarmUp, dueAtOnce)
		} else {
			t.queue.remove(server, toPollWarmUp)
		}
		if server.state.filling() && !server.awaitsWrite() {
			server.state.filled()
		}
		if !server.state.retrying {
			t.endRetries(server)
		}
	}
}
