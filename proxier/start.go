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
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/prober"
)

// prepareOrWait does all that must come before the first sync, and repeats it until it succeeds or ctx ends.
// It does not give up: what an earlier proxy has left goes on serving meanwhile, and a restart would mend nothing.
func (p *Proxier) prepareOrWait(ctx context.Context, synced <-chan struct{}) {
	for pause := nextWait(0); ; pause = nextWait(pause) {
		err := p.adoptAndWait(ctx, synced)
		if err == nil {
			err = p.prepare(ctx)
		}
		if err == nil || ctx.Err() != nil {
			return
		}
		p.report.Log.Error("Cannot start; will retry", zap.Error(err), zap.Duration("retryIn", pause))
		if pause == longestRetryWait {
			p.report.RaiseOnNode(metrics.NodeWriteFailed, err.Error())
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// freshFor is how old a reading of the kernel may be when the cluster has been listed. An older reading is repeated.
const freshFor = 10 * time.Second

// adoptAndWait reads the kernel, and then waits until the cluster has been listed. Both take a while, so they overlap.
func (p *Proxier) adoptAndWait(ctx context.Context, synced <-chan struct{}) error {
	if err := p.adopt(ctx, synced); err != nil {
		return err
	}
	read := time.Now()
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
			p.shared.freeAPIServer(p.store.Peers().APIServer)
		case <-synced:
			if time.Since(read) > freshFor {
				return p.adopt(ctx, synced)
			}
			return nil
		}
	}
}

// adopt reads what an earlier proxy has left in the kernel. The ipsets come first: they show which virtual servers are another program's.
// It stops reading real servers once synced is closed. If synced is nil, it reads them all.
func (p *Proxier) adopt(ctx context.Context, synced <-chan struct{}) error {
	if err := p.shared.adopt(); err != nil {
		return err
	}
	if err := p.servers.adopt(p.ownership()); err != nil {
		return err
	}
	p.servers.readBackUntil(ctx, synced)
	return ctx.Err()
}

// prepare starts the features, and writes the sysctls, kube-ipvs0, the ipsets and the rules.
func (p *Proxier) prepare(ctx context.Context) error {
	for _, f := range p.features {
		if err := cmp.Or(f.Start(ctx, featureLoop{p}), ctx.Err()); err != nil {
			return err
		}
	}
	r := p.begin()
	p.startup.began = r.Now
	changed, err := p.kernel.Settings.Ensure()
	if len(changed) > 0 {
		p.report.Log.Info("Changed kernel settings", zap.Strings("settings", changed))
	}
	if err != nil {
		return err
	}
	p.services.replaceNode(r, p.services.probeAtOnce.Probe(prober.Request{}))
	p.status.noteInherited(p.flows.otherProxyForwards || len(p.servers.byKey) > 0)

	ensure := func() error { return errors.Join(p.shared.ensureDevice(), p.shared.ensureRules(p.rulesConfig())) }
	err = ensure()
	if errors.Is(err, ipset.ErrInUse) {
		// An ipset has the wrong type, and the predecessor's rules keep it from being replaced.
		if err = p.predecessor.Remove(); err == nil {
			err = ipset.OnceReleased(ensure)
		}
	}
	if err != nil {
		return fmt.Errorf("prepare the kernel: %w", err)
	}
	return nil
}

// firstSync plans every Service, and queues every virtual server. It writes them, but may leave
// parts of large Services, and unread virtual servers that seem to be in step, to later syncs.
// The urgent Services are written first: the API server's Service and the cluster's DNS, which pods need as they start.
func (p *Proxier) firstSync() {
	r := p.begin()
	r.First = true
	r.Changes = p.store.Take()
	r.adopted = sync.OnceValue(p.adopted)
	p.services.replaceNode(r, p.services.probeAtOnce.Probe(prober.Request{Listeners: true}))
	p.shared.keepPrerequisites(r, p.rulesConfig())

	p.writeUrgent(r)
	for name, change := range r.Changes.Services {
		if p.services.byName[name] == nil {
			p.services.replan(r, name, change)
		}
	}
	for key, server := range p.servers.byKey {
		server.flows.stale = true
		server.flows.hasDNAT = key.Protocol != ipvs.UDP // assumed, until the first scan of conntrack has shown otherwise
		if len(server.claims) == 0 {
			p.servers.enqueue(server)
		} else {
			p.startup.behind.Insert(key)
		}
	}
	p.servers.postponeReads(p.services)
	p.complete(r)
	behind := len(p.startup.behind) - p.servers.queue.count(toRead)
	if behind > 0 && (len(r.failures) > 0 || !p.services.node.Peers.Known) {
		p.report.Log.Warn("The first sync did not program all Services, so the proxy is not ready", zap.Int("virtualServers", behind))
	}
}

// writeUrgent plans the urgent Services, and writes their ClusterIPs. Their other virtual
// servers stay queued, since a Service that is not planned yet may want the same virtual server, and win it.
func (p *Proxier) writeUrgent(r *round) {
	for name, change := range r.Changes.Services {
		if object, _ := p.store.Service(name); object != nil && plan.Urgent(object) {
			p.services.replan(r, name, change)
		}
	}
	var later []*virtualServer
	for _, server := range p.servers.queue.takeAll(toWrite, dueNever) {
		if frontend := server.claims[0].Frontend; frontend.Kind == plan.ClusterIP && !frontend.Retired() {
			p.servers.enqueueNow(server)
		} else {
			later = append(later, server)
		}
	}
	r.batch = p.takeQueue(r)
	for _, stage := range p.stages {
		// Nothing may be removed yet: an object may look unwanted only because its Service has not been planned.
		if !stage.removes {
			stage.write(r)
		}
	}
	for _, server := range later {
		p.servers.enqueueNow(server)
	}
}

// adopted returns, for each virtual server that adopt has found, its source ranges and its real servers with a weight above 0.
// From those, the last good plan of a Service that exceeds a size limit can be rebuilt.
func (p *Proxier) adopted() map[ipvs.Key]plan.Programmed {
	all := make(map[ipvs.Key]plan.Programmed, len(p.servers.byKey))
	for key, server := range p.servers.byKey {
		p.servers.readBack(server)
		inSet := func(kind kubeproxy.SetKind) bool { return p.shared.sets.has(kubeproxy.EntryFor(kind, key)) }
		var found plan.Programmed
		found.External = !inSet(kubeproxy.ClusterIP) && (inSet(kubeproxy.ExternalIP) || inSet(kubeproxy.ExternalIPLocal) || inSet(kubeproxy.LoadBalancer))
		for _, have := range server.reals {
			if have.weight > 0 {
				found.RealServers = append(found.RealServers, have.addr)
			}
		}
		if inSet(kubeproxy.Guarded) {
			found.SourceRanges = []netip.Prefix{cluster.NoSource4}
			if key.Addr.Addr().Is6() {
				found.SourceRanges[0] = cluster.NoSource6
			}
		}
		if server.state.exists() {
			all[key] = found
		}
	}
	for _, t := range p.shared.sets.ofKinds([]kubeproxy.SetKind{kubeproxy.SourceCIDR}) {
		for entry, record := range t.records {
			key := keyOfEntry(entry)
			if found := all[key]; record.state == present && len(found.SourceRanges) > 0 {
				found.SourceRanges = append(found.SourceRanges, entry.Source)
				all[key] = found
			}
		}
	}
	p.shared.addPortRanges(all)
	return all
}
