package proxier

import (
	"sync"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
)

// Status is the proxy's health. It never waits for a sync.
//
// The proxy is unhealthy once a change has waited for twice the sync period.
// One Service's failing write does not count, or it would take this node out of
// every load balancer.
func (p *Proxier) Status() healthcheck.Status {
	lastSync, behindSince := p.progress.read()
	if behindSince.IsZero() && !lastSync.IsZero() {
		behindSince = p.store.WaitingSince()
	}
	node := p.store.Node()
	return healthcheck.Status{
		LastUpdated:  lastSync,
		Healthy:      behindSince.IsZero() || time.Since(behindSince) < 2*p.config.SyncPeriod,
		NodeEligible: node == nil || !node.Leaving,
	}
}

// progress is what the health checks know of the loop.
type progress struct {
	mu       sync.Mutex
	lastSync time.Time
	// behindSince is when the work in hand began to wait; zero if there is none.
	behindSince time.Time
}

// begin notes work that has waited since a time, unless that is zero.
func (p *progress) begin(since time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !since.IsZero() && (p.behindSince.IsZero() || since.Before(p.behindSince)) {
		p.behindSince = since
	}
}

// end notes the end of a sync. Without the groundwork no Service works, so the work stays in hand.
func (p *progress) end(groundLaid bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if groundLaid {
		p.lastSync, p.behindSince = time.Now(), time.Time{}
	}
}

func (p *progress) read() (lastSync, behindSince time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lastSync, p.behindSince
}
