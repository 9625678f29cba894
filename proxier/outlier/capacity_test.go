package outlier

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// holdOut leaves farA answering, and held out for 40 s.
func (w *world) holdOut(protocol ipvs.Protocol, silent ...string) {
	w.t.Helper()
	for _, hold := range []time.Duration{5 * time.Second, 10 * time.Second, 20 * time.Second, 0} {
		w.setSilent(true, silent...)
		w.keepConnecting(enough, protocol, farA)
		w.setSilent(false, silent...)
		w.wait(hold + 6*time.Second)
	}
	if w.ejectionOf("web", farA) == in {
		w.t.Fatal("it is not held out")
	}
}

func TestAHeldEndpointServesOnceAnotherFails(t *testing.T) {
	for name, endpoints := range map[string][]string{
		"the last one":            {farA, third},
		"the last, on this node":  {farA, local},
		"one of a larger Service": {farA, third, farB, local},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, threeNodes, func(w *world) {
				w.service("web", endpoints...)
				w.holdOut(ipvs.TCP, farA)
				w.setSilent(true, endpoints[1])
				w.keepConnecting(enough, ipvs.TCP, endpoints[1])
				w.want(farA, in, "once the other is silent")
				w.want(endpoints[1], out, "in its place")
			})
		})
	}
	for _, protocol := range []ipvs.Protocol{ipvs.UDP, ipvs.SCTP} {
		t.Run(fmt.Sprint("one that no probe can find dead, over ", protocol), func(t *testing.T) {
			inWorld(t, threeNodes, func(w *world) {
				w.serviceOver([]ipvs.Protocol{protocol}, "web", farA, third)
				w.holdOut(protocol, secondNode)
				w.keepConnecting(enough, protocol, third)
				w.want(farA, in, "once the other leaves clients unanswered")
			})
		})
	}
}

// A policy hides farA from the node, so no probe shows that it is back.
func TestAnEjectionEndsWhenNoOtherEndpointAnswers(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		w.kill(third)
		w.wait(time.Minute)
		w.setSilent(true, third)
		w.keepConnecting(enough, ipvs.TCP, third)
		w.want(farA, in, "once the last endpoint is silent")
		w.want(third, in, "with no other that answers")
	})
}

func podsOn(node, count int) (addrs []string) {
	for i := range count {
		addrs = append(addrs, fmt.Sprintf("10.1.%d.%d", node, 1+i))
	}
	return addrs
}

func (w *world) wantEjected(want int, when string) (spared netip.Addr) {
	w.t.Helper()
	defer w.lock()()
	if got := len(w.ejected["web"]); got != want {
		w.t.Fatalf("%s: %d endpoints are ejected, want %d", when, got, want)
	}
	for addr, why := range w.suspects["web"] {
		if why == plan.EjectionLimit {
			spared = addr
		}
	}
	return spared
}

func TestAThirdAtMostIsEjectedOnLiveNodes(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		stalled := podsOn(2, 9)
		w.service("web", append(stalled, third)...)
		w.setSilent(true, stalled...)
		w.keepConnecting(time.Minute, ipvs.TCP, stalled...)
		if spared := w.wantEjected(3, "nine of ten stall"); !spared.IsValid() {
			t.Error("no suspect names the limit")
		}

		var rest []string
		for _, addr := range stalled {
			if w.ejectionOf("web", addr) != in {
				rest = append(rest, addr)
			}
		}
		w.service("web", append(rest, third)...)
		w.wait(pollPeriod)
		w.wantEjected(1, "four are left")
	})
}

func TestAllPodsOfADeadNodeAreEjected(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		lost := podsOn(2, 9)
		w.service("web", append(lost, third)...)
		w.setSilent(true, append(lost, secondNode)...)
		w.keepConnecting(enough, ipvs.TCP, lost...)
		w.wantEjected(9, "their node is silent")
	})
}
