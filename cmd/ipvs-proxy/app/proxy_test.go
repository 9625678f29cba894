package app

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"
)

func TestASlowGoroutineDoesNotDelayTheExitAfterAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group, ctx := errgroup.WithContext(t.Context())
		failure := errors.New("the configuration has changed")
		group.Go(func() error { return failure })
		group.Go(func() error {
			time.Sleep(time.Minute)
			return nil
		})
		began := time.Now()

		err := await(ctx, group, nil)

		if !errors.Is(err, failure) || time.Since(began) > exitGrace {
			t.Errorf("got %v after %v, want %v within %v", err, time.Since(began), failure, exitGrace)
		}
		_ = group.Wait()
	})
}
