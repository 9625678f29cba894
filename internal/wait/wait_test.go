package wait

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestPollsThatStartApartComeTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		for _, step := range []struct{ sleep, period, wantAt time.Duration }{
			{0, time.Second, time.Second},
			{300 * time.Millisecond, time.Second, time.Second},
			{4 * time.Second, 5 * time.Second, 5 * time.Second},
			{0, time.Second, 5 * time.Second},
			{700 * time.Millisecond, 5 * time.Second, 10 * time.Second},
		} {
			time.Sleep(step.sleep)
			if at := time.Since(start) + UntilPoll(step.period); at != step.wantAt {
				t.Errorf("%v after the start, a poll of period %v is due at %v, want %v", time.Since(start), step.period, at, step.wantAt)
			}
		}
	})
}
