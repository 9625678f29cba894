package outlier

import (
	"maps"
	"time"

	"golang.org/x/time/rate"
)

// These bound what traffic and slices can make a node do. A namespace gets a part only.
const (
	checksPerSecond, checksPerSecondOfNamespace = 100, 50
	// burstSeconds lets all the pods of a dead node be checked at once.
	burstSeconds = 3

	maxRecords, maxRecordsOfNamespace = 8192, 1024
	// maxPortsOfNamespace bounds the unanswered ports that a poll looks at. One counts once for each Service that has it.
	maxPortsOfNamespace = 4 * maxRecordsOfNamespace
	// maxPortsOfEndpoint ends the gathering of its ports from several slices.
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
