package proxier

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// slowOnce hands over one list of addresses late, after slow has been set.
type slowOnce struct {
	fakeDevice
	slow *atomic.Bool
}

func (d slowOnce) Addresses() ([]netip.Addr, error) {
	if d.slow.CompareAndSwap(true, false) {
		defer time.Sleep(300 * time.Millisecond)
	}
	return d.fakeDevice.Addresses()
}

func TestTheWatchdogRepairsWhatWasWrittenDuringAnAudit(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		var slow atomic.Bool
		r.tap.inner.Device = slowOnce{fakeDevice{r.fake}, &slow}
		a := r.withAlarms()
		r.startWith(put(svc("web", webIP)))
		slow.Store(true)
		r.wait(syncPeriod + 100*time.Millisecond)
		r.apply(put(svc("api", apiIP)))
		r.tap.inner.Device.Unbind(ips(apiIP))
		a.unbound <- ip(apiIP)
		r.wait(2 * time.Second)
		r.expectAsFresh()
	})
}

// hundred gives a hundred Services these endpoints, and makes the Services too if there are options.
func hundred(options []option, all ...cluster.Endpoint) (changes []change) {
	for i := range 100 {
		name := fmt.Sprint("s", i)
		changes = append(changes, endpoints(name, all...))
		if options != nil {
			changes = append(changes, put(svc(name, fmt.Sprint("10.96.1.", 1+i), options...)))
		}
	}
	return changes
}

func TestWhatFallsDueTogetherSharesASync(t *testing.T) {
	for name, test := range map[string]struct {
		option option
		after  []cluster.Endpoint
		wait   time.Duration
	}{
		"a step of slow start": {slowStart, []cluster.Endpoint{ready(podA), ready(podB), ready(podC)}, rampStep},
		"a drain's deadline":   {drainFor(20 * time.Second), []cluster.Endpoint{ready(podA)}, 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.fake.setConnections(podB, 1, 0)
				r.startWith(hundred([]option{test.option}, ready(podA), ready(podB))...)
				r.apply(hundred(nil, test.after...)...)
				r.tap.take()
				r.logs.TakeAll()
				r.wait(test.wait)
				expect(t, "writes", len(r.calls(writeCall)), 100)
				expect(t, "syncs", r.logs.FilterMessage("Synced").Len(), 1)
			})
		})
	}
}

func TestADrainThatCannotBeEndedRaisesAnEvent(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		told := r.observe()
		r.fake.setConnections(podB, 1, 0)
		r.startWith(put(svc("web", webIP, drainFor(20*time.Second))), endpoints("web", ready(podA), ready(podB)))
		r.apply(endpoints("web", ready(podA)))
		r.tap.setFault(failing("read real", refused))
		r.wait(time.Minute)
		expect(t, "an Event", slices.Contains(told.read().problems, metrics.WriteFailed), true)
	})
}

func TestALargeServiceStartsWarmAlthoughAReplyIsLost(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.objectsPerSync = 3
		r.startWith()
		var lost atomic.Bool
		r.tap.setFault(func(text string) fault {
			if strings.Contains(text, tcp(webIP).String()) && !strings.HasPrefix(text, "read") && lost.CompareAndSwap(false, true) {
				return lostReply
			}
			return noFault
		})
		r.apply(put(svc("web", webIP, slowStart)), endpoints("web", ready(podA), ready(podB), ready(podC), ready("10.244.0.4")))
		r.wait(time.Second / 2)
		expect(t, "a reply was lost", lost.Load(), true)
		r.expectWeights(tcp(webIP), weights{podA: 100, podB: 100, podC: 100, "10.244.0.4": 100})
	})
}
