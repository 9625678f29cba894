package proxier

import (
	"context"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// loop runs until ctx ends. It is the only goroutine that touches the Proxier's memory, and it makes every write for a Service.
// It does one thing at a time, and waits only for the kernel's answer to a write or a read. Its reads are small, except that it
// lists all nftables elements after it has installed the rules.
func (p *Proxier) loop(ctx context.Context, polls pollRequests) {
	daemonPoll := time.After(wait.UntilPoll(daemonTick))
	var realServerPoll <-chan time.Time // nil while no real server drains or warms up
	var resting <-chan time.Time        // not nil while minSyncPeriod holds changes back
	for {
		p.startProbe()
		if realServerPoll == nil && p.servers.needsPolls() {
			realServerPoll = time.After(wait.UntilPoll(drainTick))
		}
		var changed <-chan struct{}
		if resting == nil && p.probes.heldChanges() == nil {
			changed = p.store.Changed()
		}
		select {
		case <-ctx.Done():
			return
		case <-resting:
			resting = nil
		case <-changed:
			p.takeChanges()
			if p.config.MinSyncPeriod > 0 {
				resting = time.After(p.config.MinSyncPeriod)
			}
		case <-p.kernel.Local.Changed():
			p.probes.want()
		case <-realServerPoll:
			realServerPoll = nil
			p.pollRealServers(polls)
		case <-daemonPoll:
			daemonPoll = time.After(wait.UntilPoll(daemonTick))
			p.pollPorts()
		case <-p.retryTimer.due:
			p.sync(p.takeRetries)
		case <-p.wake:
			// The store's changes are taken here too, so that they do not wait behind the many syncs that a large Service needs.
			synced := changed != nil && p.config.MinSyncPeriod == 0 && p.takeChanges()
			if !synced {
				p.sync(takeNothing)
			}
		case do := <-p.inbox:
			do(p)
		}
	}
}

// takeChanges takes the store's changes. It syncs them at once if only EndpointSlices or Nodes have changed.
// A changed Service may want a port on which a program of this node has just begun to listen. So if a Service has changed,
// takeChanges returns false, and all the changes wait for the prober. It reads the listening sockets only if a changed
// Service has a NodePort or an external address.
func (p *Proxier) takeChanges() (synced bool) {
	changes := p.store.Take()
	if changes.ServiceEvents == 0 {
		p.sync(func(r *round) { p.planChanges(r, changes) })
		return true
	}
	probe := p.probes.want()
	probe.Listeners = probe.Listeners || len(p.services.daemonPortsOf(&changes)) > 0
	probe.changes = new(changes)
	p.progress.waitingSince(changes.Since)
	p.status.publish(p.progress)
	return false
}
