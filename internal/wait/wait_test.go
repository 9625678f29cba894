package wait

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestPollsThatStartApartWakeTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now() // a bubble's clock starts at midnight
		for _, late := range []time.Duration{0, time.Nanosecond, 4 * time.Second} {
			time.Sleep(late)
			time.Sleep(UntilTick(5 * time.Second))
			if woke := time.Since(start); woke != 5*time.Second {
				t.Errorf("a poll that started %v late woke after %v, want 5s", late, woke)
			}
			start = time.Now()
		}
	})
}
