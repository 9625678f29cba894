package proxier

import (
	"context"
	"time"

	k8swait "k8s.io/apimachinery/pkg/util/wait"
)

// worker is all that a goroutine beside the loop has: the kernel, and a channel to the loop.
//
// A worker does the slow reads, such as the audit's. It never touches what the loop remembers. It passes
// functions to the loop, which runs them between two syncs. So the loop's memory needs no lock.
type worker struct {
	kernel Kernel
	report reporter
	loop   inbox
}

// inbox carries the functions that workers want the loop to run.
type inbox chan func(*Proxier)

// post has the loop run a function, and does not wait for the function to end.
//
// The function usually carries what the worker has read from the kernel. The loop may have
// written since that read, so the function should only correct memory or queue a second look.
func (w worker) post(ctx context.Context, do func(*Proxier)) {
	if ctx.Err() != nil {
		return // do may depend on an earlier ask, which may have returned a zero value because ctx had ended
	}
	select {
	case w.loop <- do:
	case <-ctx.Done():
	}
}

// ask has the loop run a function, and returns its result. The result must share no memory that the loop will change.
// Once ctx has ended, ask may return the zero value.
func ask[T any](ctx context.Context, w worker, question func(*Proxier) T) (answer T) {
	answered := make(chan T, 1)
	select {
	case w.loop <- func(p *Proxier) { answered <- question(p) }:
		return <-answered
	case <-ctx.Done():
		return answer
	}
}

// every calls do once in each period until ctx ends. The first call comes after one period.
func every(ctx context.Context, period time.Duration, do func(context.Context)) {
	_ = k8swait.PollUntilContextCancel(ctx, period, false, func(ctx context.Context) (done bool, err error) {
		do(ctx)
		return false, nil
	})
}
