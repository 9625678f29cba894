package proxier

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// Status returns the proxy's health. Any goroutine may call it, and it never waits for a sync.
//
// The proxy is unhealthy once a change has waited for twice the sync period. One Service's
// failing write does not make it unhealthy, since that would take this node out of every load balancer.
func (p *Proxier) Status() healthcheck.Status {
	now := p.status.published.Load()
	node := p.store.Node()
	behindSince := now.behindSince
	if behindSince.IsZero() && !now.lastSync.IsZero() {
		behindSince = p.store.WaitingSince()
	}
	return healthcheck.Status{
		LastUpdated:  now.lastSync,
		Healthy:      behindSince.IsZero() || time.Since(behindSince) < 2*p.config.SyncPeriod,
		NodeEligible: node == nil || !node.Leaving,
		Ready:        now.state == inStep,
		NoServices:   now.state == starting && !p.inheritedServices(),
	}
}

// inheritedServices reports whether an earlier proxy has left Services that the kernel forwards. The first answer is kept for good.
// If the kernel cannot be read, it reports false and keeps no answer.
func (p *Proxier) inheritedServices() bool {
	if known := p.status.inherited.Load(); known != nil {
		return *known
	}
	found, err := p.kernel.IPVS.VirtualServers()
	ownership := Ownership{Excluded: p.config.ExcludeCIDRs, Networks: p.kernel.Local.Networks(), HasEntry: func(e kubeproxy.SetEntry) bool {
		has, _ := p.kernel.Sets.Contains(e.Set.Set(), e.Entry) // an error, as for a missing set, counts as no entry
		return has
	}}
	inherited := slices.ContainsFunc(found, func(v ipvs.VirtualServer) bool { return !ownership.IsForeign(v.Key) })
	if err == nil && !inherited {
		inherited, err = p.predecessor.Serving()
	}
	return err == nil && p.status.noteInherited(inherited)
}

// processState is the life cycle of the process. It only moves forward.
type processState uint8

const (
	starting   processState = iota // no Service of the first sync is known to be written
	forwarding                     // some Services of the first sync are written
	inStep                         // all of them are written, and no feature has delayed readiness
)

// progress is how far the loop has come.
type progress struct {
	state    processState
	lastSync time.Time
	// behindSince is when the oldest change arrived that the loop has taken but not yet synced. It is zero if there is none.
	behindSince time.Time
}

func (p *progress) reach(state processState)     { p.state = max(p.state, state) }
func (p *progress) waitingSince(since time.Time) { p.behindSince = earlier(p.behindSince, since) }
func (p *progress) synced(now time.Time) {
	p.lastSync = now
	p.behindSince = time.Time{}
}

// status is what the health server may read while a sync runs.
type status struct {
	published atomic.Pointer[progress]
	inherited atomic.Pointer[bool] // nil until someone has looked
	looping   atomic.Bool
}

func (s *status) publish(reached progress) { s.published.Store(&reached) }

// noteInherited records whether an earlier proxy has left Services, and returns the recorded answer.
// Only the first call counts, since a later look at the kernel could see our own half-written Services.
func (s *status) noteInherited(services bool) bool {
	s.inherited.CompareAndSwap(nil, &services)
	return *s.inherited.Load()
}
