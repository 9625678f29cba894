package proxier

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// The audit compares the kernel with snapshots, beside the loop. Its findings
// correct what is remembered, and the loop's ordinary diff then repairs the kernel.

// serversPerAudit is how many virtual servers have their real servers read in one audit. That is most of its cost.
const serversPerAudit = 512

// After each piece of work a reader rests for so many times as long, which leaves the kernel and a CPU to changes.
const auditRest, drainRest = 5, 1

// rest reports whether ctx has lasted. A read that has mostly waited, as for a lock, earns no long rest.
func rest(ctx context.Context, began time.Time, factor int) bool {
	return wait.Sleep(ctx, min(time.Duration(factor)*time.Since(began), time.Second))
}

// auditor goes round the virtual servers, in as many audits as that takes. The last of
// them lists the large tables; the others only compare the kernel's counts with ours.
type auditor struct {
	reader
	unread []ipvs.Key // in this round
}

func (a *auditor) audit(ctx context.Context) {
	if len(a.unread) == 0 {
		a.unread = ask(ctx, a.reader, func(p *Proxier) []ipvs.Key { return p.servers.keys() })
		slices.SortFunc(a.unread, ipvs.Key.Compare) // so that each has its turn a round after its last
	}
	due := a.unread[:min(len(a.unread), serversPerAudit)]
	a.unread = a.unread[len(due):]

	check := func(part metrics.Part, audit func(context.Context) error) {
		began := time.Now()
		a.report.failed(part, audit(ctx))
		rest(ctx, began, auditRest)
	}
	check(metrics.Settings, a.auditSettings)
	check(metrics.Rules, a.auditRules)
	check(metrics.Rules, a.auditElements)
	if len(a.unread) == 0 {
		check(metrics.Sets, a.auditSets)
		check(metrics.Addresses, a.auditAddresses)
		check(metrics.IPVS, a.auditVirtualServers)
	} else {
		check(metrics.Sets, a.auditSetSizes)
		check(metrics.IPVS, a.auditSummaries)
	}
	a.report.failed(metrics.IPVS, a.readRealServers(ctx, due, auditRest))
	a.auditSchedulers(ctx)
	a.send(ctx, auditEnded{})
}

type auditEnded struct{}

// Even with nothing to do, a sync shows that the loop lives.
func (auditEnded) apply(p *Proxier) { p.sync(p.services.reviewTunnels) }

func (r reader) auditSettings(context.Context) error {
	changed, err := r.kernel.Settings.Ensure()
	if len(changed) > 0 {
		r.report.repaired(metrics.Settings, len(changed), changed[0])
	}
	return err
}

func (r reader) auditRules(ctx context.Context) error {
	intact, err := r.kernel.Rules.Intact()
	if err == nil && !intact {
		r.send(ctx, rulesChanged{})
	}
	return err
}

type rulesChanged struct{}

func (rulesChanged) apply(p *Proxier) {
	if p.shared.rules != nil {
		p.shared.rules = nil
		p.shared.rulesWereGone = true
		p.repaired(metrics.Rules, 1, func() string { return "the rules" })
		p.wake.Raise()
	}
}

// repair takes in the drift of shared objects, and returns those that were missing.
func repair[K interface {
	comparable
	fmt.Stringer
}](p *Proxier, d drift[K]) []K {
	missing, surplus := d.correct()
	if wrong := slices.Concat(missing, surplus); len(wrong) > 0 {
		p.repaired(d.of.part, len(wrong), wrong[0].String)
	}
	if len(d.of.toAdd)+len(d.of.toRemove) > 0 {
		p.wake.Raise()
	}
	return missing
}

func (r reader) auditElements(ctx context.Context) error {
	remembered := ask(ctx, r, func(p *Proxier) snapshot[netfilter.Element] { return p.shared.elements.snapshot() })
	found, err := remembered.compare(r.kernel.Rules.Elements(r.ipv6))
	r.send(ctx, elementDrift{found})
	return err
}

type elementDrift struct{ elements drift[netfilter.Element] }

func (d elementDrift) apply(p *Proxier) { repair(p, d.elements) }

func (r reader) auditSets(ctx context.Context) error {
	var all setDrift
	var errs []error
	for _, id := range kubeproxy.Sets(r.ipv6) {
		remembered := ask(ctx, r, func(p *Proxier) snapshot[ipset.Entry] { return p.shared.sets.byID[id].snapshot() })
		found, err := remembered.compare(r.kernel.Sets.Entries(id.Set()))
		all = append(all, found)
		errs = append(errs, err)
	}
	r.send(ctx, all)
	return errors.Join(errs...)
}

// auditSetSizes lists the sets only if one has more or fewer entries than are remembered.
func (r reader) auditSetSizes(ctx context.Context) error {
	for _, id := range kubeproxy.Sets(r.ipv6) {
		size, err := r.kernel.Sets.Size(id.Set())
		if err != nil {
			return err
		}
		if size != ask(ctx, r, func(p *Proxier) int { return p.shared.sets.byID[id].countPresent() }) {
			return r.auditSets(ctx)
		}
	}
	return nil
}

type setDrift []drift[ipset.Entry]

func (all setDrift) apply(p *Proxier) {
	for _, d := range all {
		if len(repair(p, d)) > 0 {
			p.shared.rulesWereGone = true
		}
	}
}

func (r reader) auditAddresses(ctx context.Context) error {
	var found addressDrift
	var addressesErr, routesErr error
	addresses := ask(ctx, r, func(p *Proxier) snapshot[netip.Addr] { return p.shared.addresses.snapshot() })
	found.addresses, addressesErr = addresses.compare(r.kernel.Device.Addresses())
	routes := ask(ctx, r, func(p *Proxier) snapshot[ipvs.SourceRoute] { return p.shared.routes.snapshot() })
	found.routes, routesErr = routes.compare(r.kernel.Device.SourceRoutes())
	r.send(ctx, found)
	return errors.Join(addressesErr, routesErr)
}

type addressDrift struct {
	addresses drift[netip.Addr]
	routes    drift[ipvs.SourceRoute]
}

func (d addressDrift) apply(p *Proxier) {
	p.shared.device = false // with no address on it, only Ensure would notice that it is gone
	p.wake.Raise()
	unbound := setOf(repair(p, d.addresses))
	repair(p, d.routes)
	if len(unbound) == 0 {
		return
	}
	// Packets have been routed past IPVS meanwhile, and their flows remember that.
	for key, server := range p.servers.byKey {
		if _, was := unbound[key.Addr.Addr()]; was {
			server.flows.stale = true
			p.servers.enqueue(server)
		}
	}
}
