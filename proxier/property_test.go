package proxier

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/direct"
)

// After any events, changes of the node, silent endpoints, failed calls, drift and restarts, the kernel holds what a
// fresh start would have written. On the way there, no plan is stale; no write opens a guarded
// address, binds another node's, takes a daemon's port, or leaves a Service without an endpoint; every
// chosen pool forwards; no port range covers another's port; no healthy UDP flow is swept and
// no stale one stays; and a predecessor's rules go only once ours can take their place.
func TestAnyHistoryEndsAsAFreshStart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		steps := histories.Draw(t, "history")
		rapid.SyncTest(t, func(t *rapid.T) { play(newFakeRig(t), steps) })
	})
}

// history is a rig that knows what the kernel may look like meanwhile.
type history struct {
	*rig
	faults  func(string) fault
	drifted bool
	// silenced holds the endpoints that have not answered at some time since the kernel last settled.
	silenced []netip.Addr
	// goals has what a fresh start writes, for each state of the cluster since the kernel last settled.
	goals []dump
	flows []conntrack.Flow // the UDP flows that were there when it last settled, or came since
	old   *checkedPredecessor
	// tooLarge has, for each version of a Service that is too large, one that is not.
	tooLarge map[*cluster.Service]*cluster.Service
}

func play(r *rig, steps []step) {
	defer r.stop()
	r.config.DetectLocal.Mode = config.NodeCIDR // so that the rules follow the Node
	h := &history{rig: r, goals: []dump{{}}, tooLarge: map[*cluster.Service]*cluster.Service{}}
	for _, s := range steps {
		s.do(h)
		h.checkPlans()
		h.checkRanges()
		h.openFlows()
	}
	h.settle()
}

// settle lets the faults and connections end, and checks the outcome. Only drift may need an audit.
func (h *history) settle() {
	h.faults = nil
	h.tap.setFault(nil)
	h.shrink()
	if listed := h.peers; !listed.Known {
		listed.Known = true
		h.expectChange([]change{putPeers(listed)})
		h.apply(putPeers(listed))
	}
	if h.fake != nil {
		h.fake.endConnections()
	}
	h.network.silence()
	if h.drifted {
		h.wait(syncPeriod)
	}
	// The longest that an endpoint which flaps is kept out.
	for end := time.Now().Add(6 * time.Minute); h.ejects() && time.Now().Before(end); {
		h.wait(time.Second)
	}
	h.wait(longestRetryWait + longestPollWait + drainTimeout + 2*time.Second)
	var delivers bool
	h.betweenSyncs(func() {
		for element := range h.proxier.shared.elements.waiting.backoffs {
			delivers = delivers || element.Set == direct.DeliverTo
		}
	})
	if delivers {
		h.wait(direct.DeliveryGrace)
	}
	h.expectAsFresh()

	settled := h.dump()
	for key, reals := range settled.reals {
		for _, server := range reals {
			if server.Weight == 0 && !h.servesWhileTerminating(server.Addr.Addr()) {
				h.t.Fatalf("%s of %s still drains, with nothing to wait for", server.Addr, key)
			}
		}
	}
	h.checkRetiredPools(settled)
	h.checkFlows(settled)
	expect(h.t, "ready", h.proxier.Status().Ready, true)
	if h.old != nil {
		expect(h.t, "the predecessor is removed", h.old.removed.Load(), true)
	}
	h.goals = []dump{settled}
	h.drifted = false
	h.silenced = nil
	h.old = nil
	h.options.Predecessor = nil
	h.watchWrites()
}

// silence lasts until the next one, or until the kernel settles.
func (h *history) silence(endpoints []netip.Addr, wait time.Duration) {
	h.silenced = append(h.silenced, endpoints...)
	h.network.silence(endpoints...)
	h.wait(wait)
}

func (h *history) ejects() (ejects bool) {
	h.betweenSyncs(func() { ejects = len(h.proxier.allEjections()) > 0 })
	return ejects
}

func (h *history) servesWhileTerminating(addr netip.Addr) bool {
	for _, s := range h.slices {
		if slices.ContainsFunc(s.Endpoints, func(e cluster.Endpoint) bool { return e.Addr == addr && e.Serving && e.Terminating }) {
			return true
		}
	}
	return false
}

// expectChange notes the goal that changes will set, before the proxy sees them.
func (h *history) expectChange(changes []change) { h.addGoal(changes, h.host.Addrs()) }

func (h *history) addGoal(changes []change, local []netip.Addr) {
	future := newFakeRig(h.t)
	future.copyFacts(h.rig)
	future.config = h.config
	future.node = h.node
	future.peers = h.peers
	future.host.addrs = local
	future.services = maps.Clone(h.services)
	future.slices = maps.Clone(h.slices)
	future.startWith(changes...)
	future.stop()
	h.goals = append(h.goals, future.dump())
	if h.old != nil {
		h.old.goals.Store(new(h.goals[1:]))
	}
	h.watchWrites()
}

func (h *history) moveTo(local []netip.Addr) {
	h.addGoal(nil, local)
	h.setLocalAddresses(local)
}

// restart changes the cluster while the proxy is down. The faults spare the
// calls without which it would refuse to start.
func (h *history) restart(changes []change) {
	h.stop()
	h.expectChange(changes)
	h.tap.setFault(nil)
	if h.drifted {
		h.deleteUndeclared()
	}
	h.apply(changes...)
	if h.faults != nil {
		h.tap.setFault(onlyWrites(h.faults))
	}
	h.start()
	h.tap.setFault(h.faults)
}

func (h *history) drift(d damage, n int) {
	h.ignoreGoals()
	d.do(h.rig, h.dump(), n)
}

// ignoreGoals lets the kernel hold anything until it settles.
func (h *history) ignoreGoals() {
	h.drifted = true
	if h.old != nil {
		h.old.drifted.Store(true)
	}
	h.watchWrites()
}

// watchWrites checks, after every write, what all the goals agree on.
func (h *history) watchWrites() {
	if h.drifted {
		h.tap.setAfterWrite(nil)
		return
	}
	var alwaysUsable, alwaysGuarded []ipvs.Key
	keys := map[ipvs.Key][]ipvs.RealServer{}
	for _, goal := range h.goals {
		maps.Copy(keys, goal.reals)
	}
	var known []string
	for key := range keys {
		known = append(known, key.String())
		if key.Fwmark != 0 {
			continue // see checkChoices
		}
		if !slices.ContainsFunc(h.goals, func(d dump) bool { return !usable(d.reals[key]) }) {
			alwaysUsable = append(alwaysUsable, key)
		}
		if !slices.ContainsFunc(h.goals, func(d dump) bool { return usable(d.reals[key]) && !slices.Contains(d.entries, guardOf(key)) }) {
			alwaysGuarded = append(alwaysGuarded, key)
		}
	}
	k := h.tap.inner
	goals := h.goals
	pooled := alwaysPooled(goals)
	h.tap.setAfterWrite(func(write string) {
		checkChoices(h.t, k, pooled, write)
		if text, binds := strings.CutPrefix(write, "bind "); binds && !slices.ContainsFunc(goals, func(d dump) bool { return slices.Contains(d.addrs, ip(text)) }) {
			h.t.Errorf("%q takes an address that is a node's, or may be", write)
		}
		text, creates := strings.CutPrefix(write, "create virtual server ")
		takesPort := creates && !strings.HasPrefix(text, "FWM")
		if takesPort && !slices.Contains(known, strings.Split(text, " (")[0]) {
			h.t.Errorf("%q takes a port that no goal gives to a Service", write)
		}
		for _, key := range alwaysUsable {
			if concerns(write, key) && !usable(must(k.IPVS.RealServers(key))) {
				h.t.Errorf("after %q, %s has no usable real server", write, key)
			}
		}
		for _, key := range alwaysGuarded {
			guard := guardOf(key)
			if concerns(write, key) && usable(must(k.IPVS.RealServers(key))) && !slices.Contains(must(k.Sets.Entries(guard.Set.Set())), guard.Entry) {
				h.t.Errorf("after %q, %s forwards without a guard", write, key)
			}
		}
	})
}

// concerns reports whether a write names the address of a virtual server.
func concerns(write string, key ipvs.Key) bool {
	return strings.Contains(write, key.Addr.Addr().String())
}

func onlyWrites(faults func(string) fault) func(string) fault {
	return func(text string) fault {
		if verb, _, _ := strings.Cut(text, " "); verb == "read" || verb == "ensure" || verb == "install" {
			return noFault
		}
		return faults(text)
	}
}
