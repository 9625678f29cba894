// Package wait has helpers for goroutines that k8s.io/apimachinery/pkg/util/wait lacks: a single sleep
// that a context can end, a common schedule for polls, and a signal that wakes another goroutine.
package wait

import (
	"context"
	"time"
)

// Sleep waits for d and returns true. If ctx ends first, Sleep returns false at once.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// UntilPoll returns the time until the clock next shows a multiple of period.
// Polls that use it run at the same moments, so the process wakes once for all of them. At rest, waking costs more than polling.
func UntilPoll(period time.Duration) time.Duration {
	now := time.Now()
	return period - now.Sub(now.Truncate(period))
}

// Signal wakes the goroutine that receives from it. Several calls of Raise before a receive cause only one
// wake-up.
type Signal chan struct{}

// NewSignal returns a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise wakes the receiving goroutine, now or at its next receive. It never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
