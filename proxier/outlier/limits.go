package outlier

import (
	"maps"
	"time"

	"golang.org/x/time/rate"
)

// These limits bound the work that tenants' traffic and EndpointSlices can cause on a node. One namespace may use only
// a part of each limit.
const (
	checksPerSecond, checksPerSecondOfNamespace = 100, 50
	// burstSeconds sizes the burst, in seconds' worth of checks. A check is one round of probes of an endpoint. The burst is
	// enough to check all pods of a dead node at once.
	burstSeconds = 3

	maxRecords, maxRecordsOfNamespace = 8192, 1024
	// maxPortsOfNamespace bounds the unanswered ports of one namespace that a poll examines. A port counts once for
	// each Service that has it.
	maxPortsOfNamespace = 4 * maxRecordsOfNamespace
	// maxPortsOfEndpoint bounds the ports that are collected for an endpoint that is in several slices.
	maxPortsOfEndpoint = 1000
)

type limits struct {
	node       *rate.Limiter
	namespaces map[string]*rate.Limiter
}

func newLimits() *limits {
	return &limits{node: newLimiter(checksPerSecond), namespaces: map[string]*rate.Limiter{}}
}

func newLimiter(perSecond int) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(perSecond), burstSeconds*perSecond)
}

func (l *limits) allowCheck(namespace string, now time.Time) bool {
	if l.namespaces[namespace] == nil {
		l.namespaces[namespace] = newLimiter(checksPerSecondOfNamespace)
	}
	return l.node.TokensAt(now) >= 1 && l.namespaces[namespace].AllowN(now, 1) && l.node.AllowN(now, 1)
}

func (l *limits) forgetIdle(now time.Time) {
	maps.DeleteFunc(l.namespaces, func(_ string, of *rate.Limiter) bool { return of.TokensAt(now) >= float64(of.Burst()) })
}
