package outlier

import (
	"fmt"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

func icmpFromTarget(target netip.Addr) error { return icmpError{target} }
func icmpFromNode(netip.Addr) error          { return icmpError{ip(secondNode)} }
func tcpReset(netip.Addr) error              { return syscall.ECONNREFUSED }

// inEachDenial runs a test for each way in which a policy engine answers probes, and each protocol of the clients.
func inEachDenial(t *testing.T, test func(*world, ipvs.Protocol)) {
	for name, answer := range map[string]func(netip.Addr) error{"ICMP from the pod": icmpFromTarget, "ICMP from its node": icmpFromNode, "a reset": tcpReset} {
		for _, protocol := range []ipvs.Protocol{ipvs.TCP, ipvs.UDP, ipvs.SCTP} {
			t.Run(fmt.Sprint(name, ", ", protocol), func(t *testing.T) {
				inWorld(t, threeNodes, func(w *world) {
					w.serviceOver([]ipvs.Protocol{ipvs.TCP, ipvs.UDP, ipvs.SCTP}, "web", farA, third)
					w.deny(answer, farA, third)
					test(w, protocol)
				})
			})
		}
	}
}

// serveOnlyFrom has clients answered by one endpoint, and not by farA.
func (w *world) serveOnlyFrom(addr string, protocol ipvs.Protocol, d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); w.wait(100 * time.Millisecond) {
		if w.ejectionOf("web", farA) == in {
			w.connect(protocol, farA)
		}
		w.answer(addr)
	}
}

func TestAPolicyEnginesDenialIsNotThePodsAnswer(t *testing.T) {
	inEachDenial(t, func(w *world, protocol ipvs.Protocol) {
		w.serveOnlyFrom(third, protocol, 3*time.Second)
		w.want(farA, out, "while only the other endpoint serves")
		w.serveOnlyFrom(third, protocol, 8*time.Second)
		w.want(farA, out, "after its hold, since the denial is no answer")

		w.serveOnlyFrom(third, protocol, 3*time.Minute)
		w.want(farA, out, "after several trials, with its connections kept")
		if w.ever > 7 {
			w.t.Errorf("it was ejected %d times: its trials do not grow apart", w.ever)
		}
		w.wait(longestHold)
		w.want(farA, in, "in the end")
	})
}

func TestAClientThatThePolicyDeniesEverywhereEjectsNothing(t *testing.T) {
	inEachDenial(t, func(w *world, protocol ipvs.Protocol) {
		w.keepConnecting(time.Minute, protocol, farA, third)
		w.wantNoneEver()
	})
}

func TestAnEndpointThatServesAnotherClientStaysIn(t *testing.T) {
	inEachDenial(t, func(w *world, protocol ipvs.Protocol) {
		for range 300 {
			w.answer(farA)
			w.serveOnlyFrom(third, protocol, 100*time.Millisecond)
		}
		w.wantNoneEver()
	})
}

func TestANodeThatHasNeverAnsweredIsNotDead(t *testing.T) {
	inNewWorld(t, threeNodes, func(w *world) {
		w.setSilent(true, secondNode)
		w.serviceOver(udpOnly, "web", farA, third)
		w.keepConnecting(time.Minute, ipvs.UDP, farA) // a one-way sender
		w.wantNoneEver()
		w.wantSuspect(farA, plan.NothingToProbe)

		w.setSilent(false, secondNode)
		w.wait(5 * time.Minute)
		w.setSilent(true, secondNode)
		w.keepConnecting(enough, ipvs.UDP, farA)
		w.want(farA, outForNode, "once its node has answered, and then fallen silent")
	})
}

func TestAHiddenThirdNodeDoesNotHideADeath(t *testing.T) {
	inNewWorld(t, threeNodes, func(w *world) {
		w.setSilent(true, others)
		w.serviceOver(udpOnly, "web", farA, third)
		w.wait(time.Second)
		w.setSilent(true, secondNode)
		w.keepConnecting(enough, ipvs.UDP, farA)
		w.want(farA, outForNode, "once its node is silent")
	})
}

func TestANodesOwnRejectionShowsThatItLives(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		w.deny(icmpFromTarget, secondNode)
		w.serviceOver(udpOnly, "web", farA, third)
		w.keepConnecting(time.Minute, ipvs.UDP, farA)
		w.wantNoneEver()
		w.wantSuspect(farA, plan.NodeAnswers)
	})
}

func TestEachSuspectHasAReason(t *testing.T) {
	for want, arrange := range map[plan.NotEjected]func(*world){
		plan.AcceptsProbes:  func(*world) {},
		plan.ResetsProbes:   func(w *world) { w.deny(tcpReset, farA) },
		plan.ProbeFailed:    func(w *world) { w.deny(func(netip.Addr) error { return syscall.EMFILE }, farA) },
		plan.NoOtherAnswers: func(w *world) { w.setSilent(true, farA, third) },
	} {
		t.Run(want.String(), func(t *testing.T) {
			inWorld(t, threeNodes, func(w *world) {
				w.service("web", farA, third)
				arrange(w)
				w.connect(ipvs.TCP, farA)
				w.wait(enough)
				w.wantSuspect(farA, want)
				w.wait(2 * explainFor)
				w.wantSuspect(farA, 0)
			})
		})
	}
}
