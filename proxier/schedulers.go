package proxier

import (
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// changeSchedulers gives virtual servers their wanted scheduler, as far as the sync's budget for slow work allows.
// It leaves the rest to the next sync.
func (t *serverTable) changeSchedulers(r *round) {
	// Small Services go first, and among them the latest change. A change of one Service's annotation then
	// does not wait behind a new --scheduler for all Services.
	latestFirst := -t.queue.dueAt(r.Now)
	const afterSmallServices = dueAtOnce + 1
	for _, server := range r.wanted {
		switch {
		case !server.hasOtherScheduler():
		case server.backlog == nil:
			t.queue.put(server, toChangeScheduler, latestFirst)
		default:
			t.queue.put(server, toChangeScheduler, afterSmallServices)
		}
	}
	for allowed := r.budget.allows(schedulersPerSync); allowed > 0 && !t.queue.isEmpty(toChangeScheduler); {
		server := t.queue.take(toChangeScheduler, dueNever)
		if server.hasOtherScheduler() && !server.state.unknown() {
			t.changeScheduler(r, server)
			r.budget.spend(1, schedulersPerSync)
			allowed--
		}
	}
}

func (s *virtualServer) hasOtherScheduler() bool {
	return s.state.exists() && s.want != nil && !s.want.Retired() && s.settings.Scheduler != s.want.Settings.Scheduler
}

// changeScheduler gives a virtual server its wanted settings.
//
// ip_vs_edit_service unbinds the old scheduler, waits for an RCU grace period, and only then binds the new one.
// Meanwhile IPVS refuses new connections. So our rules keep new connections from IPVS for that moment: a UDP flow goes straight
// to an endpoint, and a TCP or SCTP client's packet is dropped, so that the client sends it again.
// For a pool, the packets of all protocols are dropped. That bypass is skipped if no real server has a weight above 0.
func (t *serverTable) changeScheduler(r *round, server *virtualServer) {
	if usable := slices.DeleteFunc(slices.Clone(server.reals), func(r realServer) bool { return r.weight == 0 }); len(usable) > 0 {
		var to netip.AddrPort
		if server.key.Protocol == ipvs.UDP {
			to = usable[rand.N(len(usable))].addr
		}
		keys := []ipvs.Key{server.key}
		if server.want.Pool != nil {
			keys = server.want.Pool.Serves
		}
		for _, key := range keys {
			if err := t.kernel.Rules.Bypass(key, to); err != nil {
				t.fail(r, server, err)
				return
			}
			// If EndBypass fails, the bypass expires by itself.
			defer func() { t.report.Failed(metrics.Rules, t.kernel.Rules.EndBypass(key)) }()
		}
	}
	ops := []ipvs.Op{{Verb: ipvs.UpdateVirtual, Key: server.key, Settings: server.want.Settings}}
	errs := t.kernel.IPVS.Apply(ops)
	t.record(r, server, ops, errs)
	if errs[0] != nil {
		// If the new scheduler cannot start, ip_vs_edit_service may have unbound the old one already (Linux 6.12.122
		// does not). So the old settings are written again, or the default scheduler if the old scheduler is not one that we know.
		ops[0].Settings = server.settings
		if !ipvs.KnownScheduler(server.settings.Scheduler) {
			ops[0].Settings = ipvs.Settings{Scheduler: t.config.Scheduler}
		}
		t.record(r, server, ops, t.kernel.IPVS.Apply(ops))
	}
}
