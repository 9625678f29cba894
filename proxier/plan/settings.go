package plan

import (
	"hash/fnv"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// chooseSettings decides the scheduler, flags and affinity that the Service's virtual servers share, and whether weight
// rules apply. name is the scheduler to use if the Service names none, or names one that is not available. Weights and slow
// start may replace the scheduler with its weighted variant.
func (p *planner) chooseSettings(name string) {
	asked := p.service.Balancing
	if asked.Scheduler != "" && p.available(asked.Scheduler, "the scheduler annotation is ignored") {
		name = asked.Scheduler
	}
	// The scheduler ovf needs weights even without weight rules. It treats a weight as a limit on active connections
	// (ip_vs_ovf_schedule), so the usual weight of 1 would refuse an endpoint's third connection.
	if len(asked.Weights) > 0 || asked.SlowStart > 0 || name == "ovf" && asked.Scheduler == name {
		const ignored = "weights and slow start are ignored"
		switch weighted := p.weightedScheduler(name); {
		case weighted == "":
			p.problem("%s: the scheduler %s does not support weights; use mh", ignored, name)
		case p.available(weighted, ignored):
			name = weighted
			p.rules = newRuleMatches(asked.Weights, p.others.Selected, p.node)
		}
	}

	p.settings = ipvs.Settings{Scheduler: name, Flags: p.schedulerFlags(name)}
	if p.service.AffinitySeconds != 0 {
		p.settings.Flags |= ipvs.Persistent
		p.settings.Timeout = p.service.AffinitySeconds
	}
}

// weightedScheduler returns the scheduler that follows the Service's weights in place of the named one, or "" if there is none.
//
// Percentages need wrr or mh: the other schedulers go by the number of open connections, or ignore weights. Where pools
// hold the shares, the named scheduler still picks within each group, so its replacement is no problem.
func (p *planner) weightedScheduler(name string) string {
	weighted := ipvs.WeightedScheduler(name)
	if !hasShares(p.service.Balancing.Weights) || weighted == "wrr" || weighted == "mh" {
		return weighted
	}
	if obstacle := p.whyNoGroups(); obstacle != "" {
		p.problem("wrr is used instead of the scheduler %s, which does not support percentages %s", name, obstacle)
	}
	return "wrr"
}

// ftpPort is FTP's control port. IPVS treats a virtual server on this port specially, even without the module
// ip_vs_ftp.
const ftpPort = 21

// applySettings gives a frontend the Service's settings, and adjusts them for the frontend's own port and address.
func (p *planner) applySettings(f *Frontend) {
	f.Settings = p.settings
	if f.Settings.Flags&ipvs.Persistent != 0 && f.Key.Protocol == ipvs.TCP && f.Key.Addr.Port() == ftpPort {
		// A persistent virtual server on port 21 also gets the connections to every unprivileged port of its address
		// (ip_vs_service_find). So affinity comes from a hash of the client's address instead.
		f.Settings.Flags &^= ipvs.Persistent
		f.Settings.Timeout = 0
		if p.available("mh", "ClientIP affinity is ignored on port 21") {
			f.Settings = ipvs.Settings{Scheduler: "mh", Flags: ipvs.SchedFallback}
		}
	}
	// A node connects to an address on kube-ipvs0 with that same address as its source. A hash of the source address would
	// then send all nodes to one endpoint, so each node uses its own address instead.
	if f.Placement == Bound && ipvs.SchedulerHasFlags(f.Settings.Scheduler) && f.Settings.Flags&ipvs.SchedHashPort == 0 {
		f.NodeSource = p.node.Source(f.Key.Addr.Addr().Is6())
	}
}

// available reports whether the Service can use the named scheduler. If not, it adds a problem that starts with consequence.
// The node's default scheduler always counts as available. Any other needs its kernel module. mh also refuses more real
// servers than its table has slots (ip_vs_mh_reassign).
func (p *planner) available(name, consequence string) bool {
	if name == p.node.Scheduler {
		return true
	}
	p.plan.Schedulers = p.plan.Schedulers.With(name)
	switch {
	case p.node.MissingSchedulers.Has(name):
		p.problem("%s on nodes whose kernel lacks the module ip_vs_%s", consequence, name)
	case name == "mh" && max(p.endpoints.ipv4, p.endpoints.ipv6) > ipvs.MaglevSlots:
		p.problem("%s: mh supports at most %d endpoints, and the Service has more", consequence, ipvs.MaglevSlots)
	default:
		return true
	}
	return false
}

// schedulerFlags returns the flags for the named scheduler. mh and sh always get the fallback flag. Without it they
// refuse the clients that hash to a draining real server (ip_vs_mh_get).
func (p *planner) schedulerFlags(name string) ipvs.Flags {
	asked := p.service.Balancing.Flags
	switch {
	case !ipvs.SchedulerHasFlags(name):
		if asked != nil && *asked != 0 && !p.defaultsToMaglev() && !p.drawsGroups() {
			p.problem("scheduler flags are ignored: only mh and sh have flags, and the scheduler is %s", name)
		}
		return 0
	case asked != nil:
		return ipvs.SchedFallback | *asked
	case name == "mh":
		return ipvs.SchedFallback | ipvs.SchedHashPort // as in kube-proxy
	default:
		return ipvs.SchedFallback
	}
}

// Rank returns the sort key for real servers that are added to a virtual server together. Real servers of equal rank
// are sorted by address.
//
// The rank depends on the node's name. Otherwise all nodes would send their first connections to the same endpoint. The
// hashing schedulers need the same order on every node, so under them every rank is 0.
func Rank(nodeName, schedulerName string, addr netip.AddrPort) uint64 {
	if ipvs.SchedulerHashes(schedulerName) {
		return 0
	}
	ip := addr.Addr().As16()
	hash := fnv.New64a()
	_, _ = hash.Write(ip[:])
	_, _ = hash.Write([]byte{byte(addr.Port() >> 8), byte(addr.Port())})
	_, _ = hash.Write([]byte(nodeName))
	// FNV leaves the high bits almost untouched by the last bytes, and node
	// names often differ only there.
	sum := hash.Sum64()
	return (sum ^ sum>>32) * 0x9e3779b97f4a7c15
}
