package proxier

import (
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// alarms stands in for the kernel's notifications.
type alarms struct {
	rules   wait.Signal
	unbound chan netip.Addr
	// legacyChanged is the answer to the next poll.
	legacyChanged *atomic.Bool
}

func (r *rig) withAlarms() alarms {
	a := alarms{wait.NewSignal(), make(chan netip.Addr, 1), new(atomic.Bool)}
	r.options.Kernel.Alarms = Alarms{Rules: a.rules, PollRules: func() bool { return a.legacyChanged.Swap(false) }, Unbound: a.unbound}
	return a
}

func TestGrossDamageIsRepairedWithinSeconds(t *testing.T) {
	for name, test := range map[string]struct {
		part   metrics.Part
		damage func(*rig, alarms)
	}{
		"the firewall flushed":            {metrics.Rules, func(r *rig, a alarms) { r.flushFirewall(); a.rules <- struct{}{} }},
		"a change that only a poll shows": {metrics.Rules, func(r *rig, a alarms) { r.flushFirewall(); a.legacyChanged.Store(true) }},
		"the device deleted":              {metrics.Addresses, func(r *rig, a alarms) { r.deleteDevice(); a.unbound <- netip.Addr{} }},
		"an address deleted": {metrics.Addresses, func(r *rig, a alarms) {
			r.tap.inner.Device.Unbind(ips(webIP))
			a.unbound <- ip(webIP)
		}},
		"IPVS flushed": {metrics.IPVS, func(r *rig, _ alarms) { r.tamper(ipvs.Op{Verb: ipvs.DeleteVirtual, Key: tcp(webIP)}) }},
		"the sets flushed": {metrics.Sets, func(r *rig, _ alarms) {
			defer r.fake.lock()()
			for _, set := range r.fake.sets {
				clear(set.entries)
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				o := r.observe()
				a := r.withAlarms()
				r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
				whole := r.dump().lines()
				test.damage(r, a)
				r.wait(2 * time.Second)
				expect(t, "the kernel", r.dump().lines(), whole)
				expect(t, "counted", o.read().repairs[test.part] > 0, true)
			})
		})
	}
}

func TestOurOwnUnbindingIsNoAlarm(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		a := r.withAlarms()
		r.startWith(put(svc("web", webIP)))
		r.apply(remove("web"))
		r.tap.take()
		a.unbound <- ip(webIP)
		r.wait(time.Second / 2)
		expect(t, "kernel calls", len(r.tap.take()), 0)
	})
}

func TestANeighbourThatKeepsUndoingOurWorkMeetsBackoff(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		o := r.observe()
		a := r.withAlarms()
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
		flush := func() { r.flushFirewall(); a.rules.Raise() }
		for range 1200 {
			flush()
			r.wait(100 * time.Millisecond)
		}
		if n := o.read().repairs[metrics.Rules]; n <= freeRepairs || n > 15 {
			t.Errorf("%d repairs in two minutes, want a few more than %d", n, freeRepairs)
		}
		expect(t, "warned", r.logs.FilterMessageSnippet("keeps undoing").Len() > 0, true)

		// Once it has stopped for a while, the next damage is repaired at once again.
		r.wait(longestRepairWait + 2*streakGap)
		whole := r.dump().lines()
		flush()
		r.wait(2 * time.Second)
		expect(t, "the kernel", r.dump().lines(), whole)
		r.expectAsFresh()
	})
}

func TestRepairsFarApartMakeNoStreak(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		o := r.observe()
		a := r.withAlarms()
		r.startWith(put(svc("web", webIP)))
		for range 2 * freeRepairs {
			r.flushFirewall()
			a.rules.Raise()
			r.wait(time.Second)
			a.rules.Raise() // the news of our own repair
			r.wait(2 * streakGap)
		}
		expect(t, "repairs", o.read().repairs[metrics.Rules], 2*freeRepairs)
		expect(t, "warnings", r.logs.FilterMessageSnippet("keeps undoing").Len(), 0)
	})
}

func TestAFlushIsFoundAlthoughAChangeHasPutSomeServersBack(t *testing.T) {
	for range 20 { // the probe draws at random
		onFake(t, func(_ *testing.T, r *rig) {
			r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
			r.tamper(ipvs.Op{Verb: ipvs.DeleteVirtual, Key: tcp(webIP)})
			r.apply(put(svc("api", apiIP, externalIP(publicIP))))
			r.wait(sampleInterval)
			r.expectAsFresh()
		})
	}
}

func TestOutdatedRulesAreUpdatedWithoutARepair(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		a := r.withAlarms()
		r.startWith(put(svc("web", webIP)))

		r.fake.change(func() { r.fake.firewallChanged = true })
		a.rules <- struct{}{}
		r.wait(time.Second)

		expect(t, "calls", r.calls(ensureCall, writeCall), []string{"update rules"})
	})
}

func TestAnAlarmDuringAnInstallIsNotLost(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		a := r.withAlarms()
		r.startWith(put(svc("web", webIP)))
		r.fake.change(func() {
			r.fake.firewallChanged = true
			r.fake.installing = true
		})
		a.rules <- struct{}{}
		r.wait(2 * time.Second)

		r.fake.change(func() { r.fake.installing = false })
		r.wait(time.Second)

		expect(t, "calls", r.calls(ensureCall, writeCall), []string{"update rules"})
	})
}
