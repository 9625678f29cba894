package proxier

import (
	"github.com/ipvs-proxy/ipvs-proxy/internal/rules"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// changeScheduler gives a virtual server its wanted scheduler, if it has another.
//
// Between two schedulers the kernel waits for an RCU grace period with none,
// and refuses new connections. So we drop them for that moment instead: their
// clients try again. The wait is why this goes one virtual server at a time.
func (p *Proxier) changeScheduler(r *round, server *virtualServer) {
	if !server.exists || server.settings.Scheduler == server.want.Settings.Scheduler {
		return
	}
	pause := rules.Element{Set: rules.Dropped, Key: server.key}
	if p.elements.state(pause) == absent && p.elements.users(pause) == 0 {
		write(r, p.elements, []rules.Element{pause}, present, p.kernel.Rules.Add)
		defer write(r, p.elements, []rules.Element{pause}, absent, p.kernel.Rules.Remove)
	}
	ops := []ipvs.Op{{Verb: ipvs.UpdateVirtual, Key: server.key, Settings: server.want.Settings}}
	p.recordServer(r, server, ops, p.kernel.IPVS.Apply(ops))
}
