package proxier

import (
	"errors"
	"testing"
)

// fakePredecessor notes what the kernel held each time that it was to be removed.
type fakePredecessor struct {
	rig      *rig
	failures int
	seen     []predecessorView
}

type predecessorView struct {
	Yielding bool
	Bound    int
}

func (*fakePredecessor) Serving() (bool, error) { return true, nil }

func (f *fakePredecessor) Remove() error {
	f.seen = append(f.seen, predecessorView{f.rig.fake.installedRules().Yield, len(f.rig.dump().addrs)})
	if len(f.seen) <= f.failures {
		return errors.New("busy")
	}
	return nil
}

func TestAServingPredecessorGoesOnlyOnceOurStateIsIn(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		old := &fakePredecessor{rig: r, failures: 1}
		r.options.Predecessor = old
		r.tap.setAfterWrite(func(write string) {
			if write == "bind "+webIP {
				expect(t, "yielding while Services are written", r.fake.installedRules().Yield, true)
			}
		})
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
		r.wait(3 * longestRetryWait)
		expect(t, "removals", old.seen, []predecessorView{{Bound: 1}, {Bound: 1}})
	})
}
