package plan

import (
	"hash/fnv"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// chooseSettings decides the settings that the Service's virtual servers share, and whether weights apply.
// It takes the scheduler for a Service that names none.
func (p *planner) chooseSettings(name string) {
	asked := p.service.Balancing
	if asked.Scheduler != "" && p.available(asked.Scheduler, "the scheduler annotation is ignored") {
		name = asked.Scheduler
	}
	// To ovf a weight is a limit, and one of 1 would refuse an endpoint's third connection.
	if len(asked.Weights) > 0 || asked.SlowStart > 0 || name == "ovf" && asked.Scheduler == name {
		const ignored = "weights and slow start are ignored"
		switch weighted := ipvs.WeightedScheduler(name); {
		case weighted == "":
			p.problem("%s: the scheduler %s cannot follow them; use mh", ignored, name)
		case hasShares(asked.Weights) && !ipvs.SchedulerSharesByWeight(weighted):
			p.problem("%s: the scheduler %s cannot follow percentages; use wrr", ignored, name)
		case p.available(weighted, ignored):
			name = weighted
			p.rules = newRuleMatches(asked.Weights, p.node)
		}
	}

	p.settings = ipvs.Settings{Scheduler: name, Flags: p.schedulerFlags(name)}
	if p.service.AffinitySeconds != 0 {
		p.settings.Flags |= ipvs.Persistent
		p.settings.Timeout = p.service.AffinitySeconds
	}
}

// ftpPort is the one to which IPVS applies its rules for FTP, with or without ip_vs_ftp.
const ftpPort = 21

// applySettings gives a frontend the Service's settings, but for what its own port and address call for.
func (p *planner) applySettings(f *Frontend) {
	f.Settings = p.settings
	if f.Settings.Flags&ipvs.Persistent != 0 && f.Key.Protocol == ipvs.TCP && f.Key.Addr.Port() == ftpPort {
		// Persistence would take every unprivileged port of the address too. A hash of the client's address does not.
		f.Settings.Flags = f.Settings.Flags &^ ipvs.Persistent
		f.Settings.Timeout = 0
		if p.available("mh", "ClientIP affinity is ignored on port 21") {
			f.Settings = ipvs.Settings{Scheduler: "mh", Flags: ipvs.SchedFallback}
		}
	}
	// Every node connects to a bound address from that same address, and so would hash alike.
	if f.Placement == Bound && ipvs.SchedulerHasFlags(f.Settings.Scheduler) && f.Settings.Flags&ipvs.SchedHashPort == 0 {
		f.NodeSource = p.node.Source(f.Key.Addr.Addr().Is6())
	}
}

// available reports whether the Service can have a scheduler, and otherwise notes what follows from that.
func (p *planner) available(name, consequence string) bool {
	if name == p.node.Scheduler {
		return true
	}
	p.plan.Schedulers = p.plan.Schedulers.With(name)
	switch {
	case p.node.MissingSchedulers.Has(name):
		p.problem("%s on nodes whose kernel lacks the module ip_vs_%s", consequence, name)
	case name == "mh" && max(p.endpoints.ipv4, p.endpoints.ipv6) > ipvs.MaglevSlots:
		p.problem("%s: mh can hold %d endpoints, and there are more", consequence, ipvs.MaglevSlots)
	default:
		return true
	}
	return false
}

// schedulerFlags always gives the fallback flag: without it, a drain would refuse clients.
func (p *planner) schedulerFlags(name string) ipvs.Flags {
	asked := p.service.Balancing.Flags
	switch {
	case !ipvs.SchedulerHasFlags(name):
		if asked != nil && *asked != 0 && !p.defaultsToMaglev() {
			p.problem("scheduler flags are ignored: only mh and sh have any, and the scheduler is %s", name)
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

// Rank orders the real servers that are added to a virtual server together;
// equal ranks go by address. Each node has an order of its own, or all would
// send their first connections to the same endpoint. The hashing schedulers
// need the opposite, the same table on every node.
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
