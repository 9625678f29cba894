package proxier

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// Status is the proxy's health. It never waits for a sync.
//
// The proxy is unhealthy once a change has waited for twice the sync period.
// One Service's failing write does not count, or it would take this node out of
// every load balancer.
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

// inheritedServices reports whether an earlier proxy left Services that the kernel still
// forwards. A kernel that cannot be read has none that we could vouch for.
func (p *Proxier) inheritedServices() bool {
	if known := p.status.inherited.Load(); known != nil {
		return *known
	}
	found, err := p.kernel.IPVS.VirtualServers()
	ownership := Ownership{Excluded: p.config.ExcludeCIDRs, Networks: p.kernel.Local.Networks(), HasEntry: func(e kubeproxy.SetEntry) bool {
		has, _ := p.kernel.Sets.Contains(e.Set.Set(), e.Entry) // a set that is missing has none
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
	starting   processState = iota // no Service is known to forward by our doing
	forwarding                     // some Services of the first sync do
	inStep                         // all of them do, and our rules no longer yield to kube-proxy's
)

// progress is how far the loop has come.
type progress struct {
	state    processState
	lastSync time.Time
	// behindSince is when the work in hand began to wait; zero if there is none.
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

func (s *status) publish(snapshot progress) { s.published.Store(&snapshot) }

// noteInherited keeps only the first answer, since a later one may show our own half-done work.
func (s *status) noteInherited(services bool) bool {
	s.inherited.CompareAndSwap(nil, &services)
	return *s.inherited.Load()
}
