package proxier

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// ServersPerAudit is how many virtual servers have their real servers read in one audit. Those reads are most of an audit's cost.
const ServersPerAudit = 512

// A worker sleeps between two pieces of work, which leaves a CPU for the loop. The sleep is the time that the work took,
// multiplied by one of these factors, but a second at most.
const auditRest, drainRest = 5, 1

// rest sleeps after work that started at began, and reports whether ctx is still alive.
// It sleeps for a second at most, because a read that took longer has mostly waited for a lock.
func rest(ctx context.Context, began time.Time, factor int) bool {
	return wait.Sleep(ctx, min(time.Duration(factor)*time.Since(began), time.Second))
}

// auditor compares the kernel with what the loop remembers, once in each syncPeriod.
//
// The auditor runs beside the loop, and repairs only Kernel.Settings (sysctls and IPVS's timeouts) by itself. For all else it has
// the loop correct its memory, and the loop's ordinary diff then repairs the kernel.
//
// Every audit checks the settings, the rules and the nftables elements, and reads the real servers of the next ServersPerAudit
// virtual servers. The audit that reaches the last virtual server also lists all ipset entries, addresses, routes and virtual servers.
// The other audits compare only the ipsets' sizes and a summary of each IPv4 virtual server, and list more only after a mismatch.
type auditor struct {
	worker
	tables tableGroups
	// unread holds the virtual servers whose real servers are still to be read in this pass. An audit that finds it empty starts a new pass.
	unread []ipvs.Key
}

func (a *auditor) audit(ctx context.Context) {
	if len(a.unread) == 0 {
		a.unread = ask(ctx, a.worker, func(p *Proxier) []ipvs.Key { return p.servers.keys() })
		slices.SortFunc(a.unread, ipvs.Key.Compare) // a fixed order reads each virtual server at even intervals
	}
	due := a.unread[:min(len(a.unread), ServersPerAudit)]
	a.unread = a.unread[len(due):]

	check := func(part metrics.Part, audit func(context.Context) error) {
		began := time.Now()
		a.report.Failed(part, audit(ctx))
		rest(ctx, began, auditRest)
	}
	check(metrics.Settings, a.auditSettings)
	check(metrics.Rules, a.auditRules)
	check(metrics.Rules, a.auditTables(a.tables.elements))
	if len(a.unread) == 0 {
		check(metrics.Sets, a.auditTables(a.tables.sets))
		check(metrics.Addresses, a.auditDevice(a.tables.device))
		check(metrics.IPVS, a.auditVirtualServers)
	} else {
		check(metrics.Sets, a.auditSizes(a.tables.sets))
		check(metrics.IPVS, a.auditSummaries)
	}
	a.report.Failed(metrics.IPVS, a.readRealServers(ctx, due, auditRest))
	a.post(ctx, (*Proxier).endAudit)
}

// endAudit runs a sync even if nothing is queued. That shows the health check that the loop is alive.
func (p *Proxier) endAudit() {
	p.recheckModules()
	p.sync(func(r *round) { r.FollowsAudit = true })
}

func (w worker) auditSettings(context.Context) error {
	changed, err := w.kernel.Settings.Ensure()
	if len(changed) > 0 {
		w.report.Repaired(metrics.Settings, len(changed), changed[0])
	}
	return err
}

func (w worker) auditRules(ctx context.Context) error {
	status, err := w.kernel.Rules.Status()
	for status == netfilter.Installing && wait.Sleep(ctx, shortestRetryWait) {
		status, err = w.kernel.Rules.Status()
	}
	switch {
	case err != nil:
	case status == netfilter.Damaged:
		w.post(ctx, (*Proxier).reinstallRules)
	case status == netfilter.Outdated:
		err = ask(ctx, w, (*Proxier).updateRules)
	}
	return err
}

// updateRules adapts the rules to a change of the node, such as a new policy of the host's firewall.
func (p *Proxier) updateRules() error {
	repaired, err := p.kernel.Rules.Update()
	if repaired {
		p.reinstallRules()
	}
	return err
}

// reinstallRules has the next sync install the rules again, after someone else has changed them.
func (p *Proxier) reinstallRules() {
	if p.shared.rules == nil {
		return
	}
	p.shared.rules = nil
	p.shared.rulesWereGone = true
	p.repaired(metrics.Rules, 1, "the rules")
	p.wake.Raise()
}

// auditTables returns a function that compares the objects of these tables with the kernel's. The loop corrects all the tables
// together, so that one sync repairs them in the order of the write stages.
func (w worker) auditTables(tables []table) func(context.Context) error {
	return func(ctx context.Context) error {
		var corrections []correction
		var errs []error
		for _, t := range tables {
			compare := ask(ctx, w, func(*Proxier) comparison { return t.snapshot() })
			if compare == nil {
				return nil // ctx has ended
			}
			correct, err := compare()
			corrections = append(corrections, correct)
			errs = append(errs, err)
		}
		w.post(ctx, func(p *Proxier) { p.correct(corrections) })
		return errors.Join(errs...)
	}
}

func (p *Proxier) correct(corrections []correction) {
	for _, correct := range corrections {
		found := correct()
		if found.objects > 0 {
			p.repaired(found.part, found.objects, found.example)
		}
		if found.needsSync {
			p.wake.Raise()
		}
	}
}

// auditSizes returns an audit that lists the tables only if the kernel counts more or fewer objects than the loop.
func (w worker) auditSizes(tables []table) func(context.Context) error {
	return func(ctx context.Context) error {
		for _, t := range tables {
			size, err := t.kernelSize()
			if err != nil {
				return err
			}
			if size != ask(ctx, w, func(*Proxier) int { return t.rememberedSize() }) {
				return w.auditTables(tables)(ctx)
			}
		}
		return nil
	}
}

// auditDevice returns the audit of kube-ipvs0's addresses and routes. A missing device lists the same as a device without
// addresses, so this audit also has the next sync create kube-ipvs0 if it is missing.
func (w worker) auditDevice(tables []table) func(context.Context) error {
	return func(ctx context.Context) error {
		w.post(ctx, func(p *Proxier) { p.shared.device = false })
		err := w.auditTables(tables)(ctx)
		w.post(ctx, func(p *Proxier) { p.wake.Raise() })
		return err
	}
}
