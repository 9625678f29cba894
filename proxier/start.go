package proxier

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/internal/kubeset"
	"github.com/ipvs-proxy/ipvs-proxy/internal/plan"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// adopt reads what an earlier proxy left in the kernel. Nothing else runs yet.
func (p *Proxier) adopt(ctx context.Context) error {
	for _, l := range p.sets.ordered {
		// A set of the wrong type has nothing to adopt, and the groundwork replaces it.
		if _, _, err := readInto(p, l.ledger, p.entriesOf(l)); err != nil && !errors.Is(err, ipset.ErrWrongType) {
			return err
		}
	}
	if _, _, err := readInto(p, p.addresses, p.kernel.Device.Addresses); err != nil {
		return err
	}

	found, err := p.kernel.IPVS.VirtualServers()
	if err != nil {
		return err
	}
	p.servers = make(map[ipvs.Key]*virtualServer, len(found))
	for _, virtual := range found {
		if ctx.Err() != nil {
			return nil
		}
		if p.foreign(virtual.Key) {
			continue
		}
		server := p.server(virtual.Key)
		server.exists, server.settings = true, virtual.Settings
		reals, err := p.kernel.IPVS.RealServers(virtual.Key)
		server.learnReals(reals)
		server.stale, server.unsure = err != nil, err != nil // the first sync tries again
	}
	return nil
}

// start is the first sync. The Services that other pods wait for go first.
func (p *Proxier) start() error {
	r := p.begin()
	defer p.mu.Unlock()
	changed, err := p.kernel.Settings.Ensure()
	if err != nil {
		return err
	}
	if len(changed) > 0 {
		p.log.Info("Changed kernel settings", zap.Strings("settings", changed))
	}
	r.First, r.Changes = true, p.store.Take()
	p.refreshNode(r, true)
	if err := p.layFirstGround(); err != nil {
		return fmt.Errorf("prepare the kernel: %w", err)
	}

	p.buildUrgent(r)
	for name, change := range r.Changes.Services {
		if p.services[name] == nil {
			p.replan(r, name, change)
		}
	}
	for _, server := range p.servers {
		server.flowsStale = true
		if len(server.claims) == 0 {
			p.enqueue(server)
		}
	}
	p.complete(r)
	p.log.Info("In step with the cluster", zap.Int("services", r.planned), zap.Int("writes", r.totalWrites()),
		zap.Int("failures", len(r.failures)), zap.Duration("took", time.Since(r.now)))
	return nil
}

// buildUrgent makes the urgent Services' ClusterIPs work. Their other addresses
// stay queued, since a Service that is not planned yet may have a better claim.
func (p *Proxier) buildUrgent(r *round) {
	for name, change := range r.Changes.Services {
		if object, _ := p.store.Service(name); object != nil && plan.Urgent(object) {
			p.replan(r, name, change)
		}
	}
	var now, later []*virtualServer
	for _, server := range p.queue {
		if server.claims[0].Frontend.Kind == plan.ClusterIP {
			now = append(now, server)
		} else {
			later = append(later, server)
		}
	}
	p.queue = now
	// Nothing may be removed yet: what looks unwanted has only not been planned.
	p.build(r, func(kubeset.Kind) bool { return false })
	p.queue = later
}
