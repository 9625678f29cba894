package proxier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/prober"
)

// adopt reads what an earlier proxy left in the kernel.
func (p *Proxier) adopt(ctx context.Context) error {
	if err := cmp.Or(p.shared.adopt(), p.shared.adoptTunnels(p.config)); err != nil {
		return err
	}
	return p.servers.adopt(ctx, p.ownership())
}

// adopted describes what adopt found.
func (p *Proxier) adopted() map[ipvs.Key]plan.Programmed {
	all := make(map[ipvs.Key]plan.Programmed, len(p.servers.byKey))
	for key, server := range p.servers.byKey {
		var found plan.Programmed
		for _, have := range server.reals {
			if have.weight > 0 {
				found.RealServers = append(found.RealServers, have.addr)
			}
		}
		if p.shared.sets.has(kubeproxy.EntryFor(kubeproxy.Guarded, key)) {
			found.SourceRanges = []netip.Prefix{cluster.NoSource4}
			if key.Addr.Addr().Is6() {
				found.SourceRanges[0] = cluster.NoSource6
			}
		}
		if server.state.exists() {
			all[key] = found
		}
	}
	for _, table := range p.shared.sets.all {
		if table.id.Kind != kubeproxy.SourceCIDR {
			continue
		}
		for entry, record := range table.records {
			key := keyOf(entry.Addr, entry.Port, ipvs.Protocol(entry.Protocol))
			if found := all[key]; record.state == present && len(found.SourceRanges) > 0 {
				found.SourceRanges = append(found.SourceRanges, entry.Source)
				all[key] = found
			}
		}
	}
	return all
}

// freshFor is how long a reading of the kernel may wait for the cluster.
const freshFor = 10 * time.Second

// adoptAndWait reads the kernel while the cluster is still being listed, since both take a while.
func (p *Proxier) adoptAndWait(ctx context.Context, synced <-chan struct{}) error {
	if err := p.adopt(ctx); err != nil {
		return err
	}
	read := time.Now()
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			p.shared.freeAPIServer(p.store.Peers().APIServer)
		case <-synced:
			if time.Since(read) > freshFor {
				return p.adopt(ctx)
			}
			return nil
		}
	}
}

// prepareOrWait does all that must precede the first sync, and repeats it until
// it works: what an earlier proxy left goes on serving, and a restart would mend nothing.
func (p *Proxier) prepareOrWait(ctx context.Context, synced <-chan struct{}) {
	for pause := nextWait(0); ; pause = nextWait(pause) {
		err := p.adoptAndWait(ctx, synced)
		if err == nil && ctx.Err() == nil {
			err = p.awaitFelix(ctx)
		}
		if err == nil && ctx.Err() == nil {
			err = p.prepare()
		}
		if err == nil {
			return
		}
		p.report.log.Error("Cannot start; will retry", zap.Error(err), zap.Duration("retryIn", pause))
		if pause == longestRetryWait {
			p.report.raiseOnNode(err)
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// prepare writes the settings and the prerequisites. While kube-proxy's rules still
// serve, ours yield: they would take a Service from it before ours is whole.
func (p *Proxier) prepare() error {
	r := p.begin()
	changed, err := p.kernel.Settings.Ensure()
	if len(changed) > 0 {
		p.report.log.Info("Changed kernel settings", zap.Strings("settings", changed))
	}
	if err != nil {
		return err
	}
	p.services.replaceNode(r, p.services.probeAtOnce.Probe(prober.Request{}))

	serving, err := p.predecessor.Serving()
	if err != nil {
		return fmt.Errorf("prepare the kernel: %w", err)
	}
	p.status.noteInherited(serving || len(p.servers.byKey) > 0)
	p.takeover.begin(r.now, serving)
	p.flows.predecessorServed = p.flows.predecessorServed || serving
	ensure := func() error { return errors.Join(p.shared.ensureDevice(), p.shared.ensureRules(p.rulesConfig())) }
	if err = ensure(); errors.Is(err, ipset.ErrInUse) {
		// Its rules hold a set of the wrong type, and have to go first.
		if err = p.predecessor.Remove(); err == nil {
			err = ipset.OnceReleased(ensure)
		}
	}
	if err != nil {
		return fmt.Errorf("prepare the kernel: %w", err)
	}
	return nil
}

// firstSync looks at every Service and every virtual server. The Services that other pods wait for go first.
func (p *Proxier) firstSync() {
	r := p.begin()
	r.First = true
	r.Changes = p.store.Take()
	r.adopted = sync.OnceValue(p.adopted)
	p.services.replaceNode(r, p.services.probeAtOnce.Probe(prober.Request{Listeners: true}))
	p.shared.keepPrerequisites(r, p.rulesConfig())

	p.buildUrgent(r)
	for name, change := range r.Changes.Services {
		if p.services.byName[name] == nil {
			p.services.replan(r, name, change)
		}
	}
	for _, server := range p.servers.byKey {
		server.flows.stale = true
		server.flows.hasDNAT = server.key.Protocol != ipvs.UDP // until the first scan has shown otherwise
		if len(server.claims) == 0 {
			p.servers.enqueue(server)
		} else {
			p.takeover.await(server)
		}
	}
	p.complete(r)
	if behind := len(p.takeover.behind); behind > 0 && (len(r.failures) > 0 || !p.services.node.Peers.Known) {
		p.report.log.Warn("The first sync is not all in the kernel, so the proxy is not ready", zap.Int("virtualServers", behind))
	}
}

// buildUrgent makes the urgent Services' ClusterIPs work. Their other addresses
// stay queued, since a Service that is not planned yet may have a better claim.
func (p *Proxier) buildUrgent(r *round) {
	for name, change := range r.Changes.Services {
		if object, _ := p.store.Service(name); object != nil && plan.Urgent(object) {
			p.services.replan(r, name, change)
		}
	}
	var later []*virtualServer
	for _, server := range p.servers.queue.takeAll(toWrite, dueNever) {
		if server.claims[0].Frontend.Kind == plan.ClusterIP {
			p.servers.enqueueNow(server)
		} else {
			later = append(later, server)
		}
	}
	// Nothing may be removed yet: what looks unwanted has only not been planned.
	r.batch = p.takeQueue(r)
	for _, stage := range p.stages {
		if !stage.removes {
			stage.write(r)
		}
	}
	for _, server := range later {
		p.servers.enqueueNow(server)
	}
}
