package proxier

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/takeover"
)

// fakePredecessor notes what the kernel held each time that it was to be removed.
type fakePredecessor struct {
	rig      *rig
	failures int
	seen     []predecessorView
}

type predecessorView struct {
	Yield takeover.Yield
	Bound int
}

func (*fakePredecessor) Serving() (bool, error) { return true, nil }

func (f *fakePredecessor) Remove() error {
	f.seen = append(f.seen, predecessorView{f.rig.fake.yield(), len(f.rig.dump().addrs)})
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
				expect(t, "yielding while Services are written", r.fake.yield(), takeover.YieldAll)
			}
		})
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
		r.wait(3 * longestRetryWait)
		expect(t, "removals", old.seen, []predecessorView{{Bound: 1}, {Bound: 1}})
	})
}

func TestAPredecessorServesWhatIsNotYetProgrammed(t *testing.T) {
	fail := func(call string) func(*rig) { return func(r *rig) { r.tap.setFault(failing(call, refused)) } }
	for name, obstruct := range map[string]func(*rig){
		"a real server":  fail("create real server 10.244.0.1:8080 of TCP 203.0.113.1:80"),
		"an address":     fail("bind " + publicIP),
		"a set entry":    fail("add 203.0.113.1,tcp:80 to ipset"),
		"the Node watch": func(r *rig) { r.apply(putPeers(cluster.Peers{})) },
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				old := &fakePredecessor{rig: r}
				r.options.Predecessor = old
				obstruct(r)
				r.startWith(put(svc("web", webIP, loadBalancer(publicIP))), endpoints("web", ready(podA)))
				r.wait(3 * longestRetryWait)
				expect(t, "removals", old.seen, nil)
				expect(t, "ready", r.proxier.Status().Ready, false)
				expect(t, "yield", r.fake.yield(), takeover.YieldListed)
				yielded := slices.DeleteFunc(r.dump().elements, func(e netfilter.Element) bool { return e.Set != takeover.Yielded })
				expect(t, "yielded", yielded, []netfilter.Element{{Set: takeover.Yielded, Key: tcp(publicIP)}})

				r.tap.setFault(nil)
				r.apply(putPeers(peers()))
				r.wait(longestRetryWait)
				expect(t, "removals", old.seen, []predecessorView{{Bound: 2}})
				expect(t, "ready", r.proxier.Status().Ready, true)
				r.expectAsFresh()
			})
		})
	}
}

func TestAPredecessorAlsoServesWhatIsSteeredToAFailedClusterIP(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.options.Predecessor = &fakePredecessor{rig: r}
		r.tap.setFault(failing("bind "+webIP, refused))
		r.startWith(put(svc("web", webIP, loadBalancer(publicIP), externalLocal)), endpoints("web", here(ready(podA))))
		yielded := slices.DeleteFunc(r.dump().elements, func(e netfilter.Element) bool { return e.Set != takeover.Yielded })
		expect(t, "yielded", yielded, []netfilter.Element{{Set: takeover.Yielded, Key: tcp(webIP)}, {Set: takeover.Yielded, Key: tcp(publicIP)}})
	})
}

// holdingPredecessor has rules that hold the sets, until a while after their removal.
type holdingPredecessor struct {
	tapSets
	linger  time.Duration
	removed time.Time
}

func (*holdingPredecessor) Serving() (bool, error) { return false, nil }

func (h *holdingPredecessor) Remove() error {
	if h.removed.IsZero() {
		h.removed = time.Now()
	}
	return nil
}

func (h *holdingPredecessor) Ensure(set ipset.Set) error {
	if h.removed.IsZero() || time.Since(h.removed) < h.linger {
		return ipset.ErrInUse
	}
	return h.tapSets.Ensure(set)
}

func TestTheStartWaitsForRemovedRulesToLetGoOfASet(t *testing.T) {
	for linger, want := range map[time.Duration]bool{time.Second: true, time.Hour: false} {
		onFake(t, func(t *testing.T, r *rig) {
			old := &holdingPredecessor{tapSets: tapSets{&tap{inner: r.tap.inner}}, linger: linger}
			r.tap.inner.Sets = old
			r.options.Predecessor = old
			r.start()
			r.wait(5 * time.Second)
			expect(t, "ready, with the sets held for "+linger.String(), r.proxier.Status().Ready, want)
			expect(t, "no error", r.logs.FilterMessageSnippet("Cannot start").Len() == 0, want)
		})
	}
}

func (f *fake) yield() takeover.Yield {
	rules, _ := extensionIn[takeover.Rules](f.installedRules())
	return rules.Yield
}
