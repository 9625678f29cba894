package outlier

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

const enough = 1600 * time.Millisecond // to be ejected

var udpOnly = []ipvs.Protocol{ipvs.UDP}

func TestAHealthyNodeProbesNothingMore(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		w.service("web", farA, third)
		w.wait(time.Minute)
		w.connect(ipvs.TCP, "10.0.9.9") // which is no endpoint
		w.wait(time.Minute)
		defer w.lock()()
		if len(w.dialled)+len(w.listening) > 0 {
			w.t.Errorf("it has dialled %v, and listens to %v", w.dialled, w.listening)
		}
	})
}

func TestWhatEjectsAnEndpoint(t *testing.T) {
	both := []ipvs.Protocol{ipvs.TCP, ipvs.UDP}
	for name, test := range map[string]struct {
		nodes     []string
		ports     []ipvs.Protocol
		endpoints []string
		silent    []string // to probes
		over      ipvs.Protocol
		unheard   []string // the endpoints that leave the client unanswered
		want      plan.Ejection
	}{
		"a sibling answers the probe":       {threeNodes, both, []string{farA, third}, []string{farA}, ipvs.TCP, []string{farA}, out},
		"UDP is confirmed over TCP":         {threeNodes, both, []string{farA, farB}, []string{farA}, ipvs.UDP, []string{farA}, out},
		"the only sibling is on this node":  {threeNodes, both, []string{farA, local}, []string{farA}, ipvs.UDP, []string{farA}, out},
		"without TCP, its node is silent":   {threeNodes, udpOnly, []string{farA, third}, []string{farA, secondNode}, ipvs.UDP, []string{farA}, outForNode},
		"its node is silent, of two":        {twoNodes, udpOnly, []string{farA, local}, []string{farA, secondNode}, ipvs.UDP, []string{farA}, outForNode},
		"probes are denied, its node dead":  {threeNodes, both, []string{farA, third}, []string{farA, third, secondNode}, ipvs.TCP, []string{farA}, outForNode},
		"not: it accepts the probe":         {threeNodes, both, []string{farA, third}, nil, ipvs.TCP, []string{farA}, in},
		"not: a one-way sender":             {threeNodes, udpOnly, []string{farA, third}, []string{farA}, ipvs.UDP, []string{farA, third}, in},
		"not: a firewall between all nodes": {threeNodes, udpOnly, []string{farA, third}, []string{secondNode, others}, ipvs.UDP, []string{farA}, in},
		"not: a policy denies the node too": {threeNodes, both, []string{farA, third}, []string{farA, third}, ipvs.TCP, []string{farA}, in},
		"not: only the local pod is probed": {threeNodes, both, []string{farA, local}, []string{farA}, ipvs.TCP, []string{farA, local}, in},
		"not: it is the only one":           {threeNodes, both, []string{farA}, []string{farA}, ipvs.TCP, []string{farA}, in},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, test.nodes, func(w *world) {
				w.serviceOver(test.ports, "web", test.endpoints...)
				w.setSilent(true, test.silent...)
				w.keepConnecting(enough, test.over, test.unheard...)
				w.want(farA, test.want, "at once")
				if test.want == in {
					w.keepConnecting(time.Minute, test.over, test.unheard...)
					w.wantNoneEver()
				}
			})
		})
	}
}

// kill has farA ejected, beside a sibling.
func (w *world) kill(sibling string) {
	w.t.Helper()
	w.service("web", farA, sibling)
	w.setSilent(true, farA)
	w.keepConnecting(enough, ipvs.TCP, farA)
	w.want(farA, out, "once it is silent")
}

func TestAnEndpointIsDeadAfter15Seconds(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		w.kill(third)
		w.wait(deadAfter - enough)
		w.want(farA, out, "at 15 s")
		w.wait(3 * time.Second)
		w.want(farA, dead, "at 18 s")
		w.setSilent(false, farA)
		w.wait(3 * time.Second)
		w.want(farA, in, "once it answers")
	})
}

func TestOneThatFlapsStaysOutLongerUpToALimit(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		for _, seconds := range []int{5, 10, 20, 40, 80, 160, 300, 300} {
			w.kill(third)
			w.setSilent(false, farA)
			w.wait(time.Duration(seconds-1) * time.Second)
			w.want(farA, out, fmt.Sprint("just before ", seconds, " s")) // and never dead: it answers
			w.wait(3 * time.Second)
			w.want(farA, in, fmt.Sprint("after ", seconds, " s"))
			w.wait(10 * time.Second)
		}
		w.wait(forgetAfter)
		w.kill(third)
		w.setSilent(false, farA)
		w.wait(firstHold + 2*time.Second)
		w.want(farA, in, "after a calm time")
	})
}

func TestAnAnswerToAnyClientIsProofOfLife(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		w.service("web", farA, third)
		w.setSilent(true, farA)
		w.keepConnecting(900*time.Millisecond, ipvs.TCP, farA)
		w.answer(farA)
		w.keepConnecting(time.Minute, ipvs.TCP, farA) // and now the probes are known to be denied
		w.wantNoneEver()

		w.setSilent(true, secondNode)
		w.keepConnecting(longestPause+enough, ipvs.TCP, farA)
		w.want(farA, outForNode, "once its node is dead")
	})
}

func TestAnEndpointThatCameBackDuringAProbeCanBeEjectedLater(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		w.service("web", farA, third)
		w.setSilent(true, farA)
		w.connect(ipvs.TCP, farA)
		w.wait(900 * time.Millisecond)
		w.setSilent(false, farA)
		w.answer(farA)
		w.wait(time.Minute)
		w.kill(third)
	})
}

func TestAnEjectedEndpointThatAnswersAClientReturns(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		w.kill(third)
		w.wait(10 * time.Second)
		w.answer(farA)
		w.wait(time.Second)
		w.want(farA, in, "after its answer")
	})
}

func TestAnAnswerToAClientDuringTheHoldCounts(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		w.kill(third)
		w.wait(time.Second)
		w.answer(farA)
		w.wait(firstHold)
		w.want(farA, in, "once the hold is over")
	})
}

func TestOneAnswerDoesNotKeepAnEndpointInForGood(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		w.service("web", farA, third)
		w.setSilent(true, farA)
		w.keepConnecting(900*time.Millisecond, ipvs.TCP, farA)
		w.answer(farA)
		w.keepConnecting(answerCountsFor+longestPause+enough, ipvs.TCP, farA)
		w.want(farA, out, "long after its last answer")
		w.wait(2 * deadAfter)
		w.want(farA, out, "with its connections kept, since the probes may only be denied")
	})
}

func TestOneSlowQueryAtTheLocalSiblingTakesNothingBack(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		w.service("web", farA, local)
		w.setSilent(true, farA)
		w.keepConnecting(enough, ipvs.UDP, farA)
		w.connect(ipvs.UDP, local)
		w.wait(2 * time.Second)
		w.want(farA, out, "after the slow query")
	})
}

// A firewall may close the kubelet's port to workers, but never the API server's.
func TestANodeIsAskedOnTheAPIServersPortToo(t *testing.T) {
	inWorld(t, twoNodes, func(w *world) {
		peers := w.store.Peers()
		peers.APIServer = []netip.AddrPort{netip.AddrPortFrom(ip(secondNode), openPort)}
		w.store.SetPeers(peers)
		w.serviceOver(udpOnly, "syslog", farA, local)
		w.setSilent(true, secondNode)
		w.keepConnecting(time.Minute, ipvs.UDP, farA, local)
		w.wantNoneEver()
	})
}

func TestALargeServiceDoesNotHideThatThisNodeIsCutOff(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		large := []string{third}
		for i := range 200 {
			large = append(large, fmt.Sprint("10.1.3.", i))
		}
		w.service("large", large...)
		w.service("web", local, farA, farB)
		w.service("api", local, farA, farB)
		w.setSilent(true, append(large, farA, farB, secondNode, others)...)
		w.keepConnecting(enough, ipvs.TCP, farA, farB, third)
		w.wantNoneEver()
		if !w.isSuspended() {
			w.t.Error("detection is not suspended")
		}
	})
}

func TestWeakEvidenceIsTakenBack(t *testing.T) {
	t.Run("the client is denied at the local sibling too", func(t *testing.T) {
		inWorld(t, threeNodes, func(w *world) {
			w.kill(local)
			w.keepConnecting(time.Second, ipvs.TCP, local)
			w.want(farA, in, "once the client has moved")
			w.keepConnecting(time.Minute, ipvs.TCP, farA)
			w.want(farA, in, "when it comes back")
		})
	})
	t.Run("one connection has no other reset", func(t *testing.T) {
		inWorld(t, threeNodes, func(w *world) {
			w.service("web", farA, local)
			w.setSilent(true, farA)
			w.connect(ipvs.TCP, farA)
			w.wait(enough)
			w.want(farA, out, "at first")
			w.wait(trialAfterOneConnection)
			w.want(farA, in, "before it could be dead")
		})
	})
	t.Run("probes may be denied for good", func(t *testing.T) {
		inWorld(t, threeNodes, func(w *world) {
			w.kill(third)
			w.wait(trialAfter)
			w.want(farA, in, "in the end")
		})
	})
}

func TestWhenMostAreSilentTheFaultIsThisNodes(t *testing.T) {
	for _, silent := range [][]string{{farA, farB}, {farA, farB, secondNode, others}} {
		inWorld(t, threeNodes, func(w *world) {
			w.service("web", local, farA, farB)
			w.service("api", local, farA, farB)
			w.setSilent(true, silent...)
			w.keepConnecting(time.Minute, ipvs.TCP, farA, farB)
			w.wantNoneEver()
			during := w.isSuspended()
			w.setSilent(false, silent...)
			w.wait(time.Minute)
			if !during || w.isSuspended() {
				w.t.Errorf("suspended = %v while %v are silent, and %v afterwards", during, silent, w.isSuspended())
			}
		})
	}
}

func TestASiblingThatMissesItsProbeCountsAsSilent(t *testing.T) {
	inWorld(t, twoNodes, func(w *world) {
		w.service("web", local, farA, farB)
		w.service("api", local, farA, farB)
		w.setSilent(true, farA, farB, secondNode)
		w.keepConnecting(enough, ipvs.TCP, farA)
		w.wantNoneEver()
	})
}

func (w *world) isSuspended() bool {
	defer w.lock()()
	return w.suspended
}

func TestADeadNodeIsNotThisNodesFault(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		w.service("web", local, farA, farB)
		w.service("api", local, farA, farB)
		w.setSilent(true, farA, farB, secondNode)
		w.keepConnecting(enough, ipvs.TCP, farA, farB)
		w.want(farA, outForNode, "while a third node answers")
		if w.isSuspended() {
			w.t.Error("detection is suspended")
		}
	})
}

func TestAnEjectionEndsWithItsEndpoint(t *testing.T) {
	web := cluster.Name{Namespace: "web", Name: "web"}
	editSlice := func(edit func(*cluster.Endpoint)) func(*world) {
		return func(w *world) {
			_, all := w.store.Service(web)
			slice := *all[0]
			slice.Endpoints = []cluster.Endpoint{slice.Endpoints[0], slice.Endpoints[1]}
			edit(&slice.Endpoints[0])
			w.store.SetSlice(&slice)
		}
	}
	for name, change := range map[string]func(*world){
		"it leaves":          func(w *world) { w.service("web", third) },
		"its Service goes":   func(w *world) { w.store.DeleteService(web) },
		"another pod has it": editSlice(func(e *cluster.Endpoint) { e.Pod = "new" }),
		"it is not ready": editSlice(func(e *cluster.Endpoint) {
			e.Ready = false
			e.Serving = false
		}),
		"it is switched off": func(w *world) {
			w.store.SetService(&cluster.Service{Name: web, UID: "web", Balancing: cluster.Balancing{OutlierDetection: new(false)}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, threeNodes, func(w *world) {
				w.kill(third)
				w.wait(20 * time.Second)
				change(w)
				w.wait(pollPeriod)
				w.want(farA, in, "after the change")
			})
		})
	}
}

func TestOneTenantIsBoundedAndHoldsUpNoOther(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		var many []string
		for i := range 2 * maxRecordsOfNamespace {
			many = append(many, fmt.Sprintf("10.%d.9.%d", 1+i/250, 1+i%250))
		}
		w.service("tenant/many", many...)
		w.setSilent(true, many...)
		const seconds = 30
		for range seconds {
			w.connect(ipvs.TCP, many...)
			w.wait(time.Second)
		}
		unlock := w.lock()
		probes := w.probes
		listening := len(w.listening)
		for target := range w.dialled {
			if !w.silent[target.Addr()] || target.Port() != 8080 {
				w.t.Errorf("%s is no endpoint of the Service", target)
			}
		}
		unlock()
		// Each check probes the endpoint and a sibling, and has the kernel listen to it and to two siblings.
		if most := 2 * (seconds + burstSeconds) * checksPerSecondOfNamespace; probes == 0 || probes > most || listening > 3*maxRecordsOfNamespace {
			w.t.Errorf("%d probes, want at most %d; it listens to %d", probes, most, listening)
		}
		w.kill(third)
	})
}

func TestOutcomeOfAConnection(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	target := netip.MustParseAddrPort(listener.Addr().String())
	handshake := DialTCP(t.Context(), target)
	_ = listener.Close()
	refused := DialTCP(t.Context(), target)
	if handshake != nil || !errors.Is(refused, syscall.ECONNREFUSED) {
		t.Fatalf("DialTCP() = %v, and then %v", handshake, refused)
	}
	for err, want := range map[error]outcome{
		handshake: accepted, refused: reset, os.ErrDeadlineExceeded: silent, syscall.EHOSTUNREACH: silent,
		icmpError{target.Addr()}: rejected, icmpError{ip(secondNode)}: silent,
		syscall.EMFILE: failed, syscall.EADDRNOTAVAIL: failed, syscall.EPERM: failed,
	} {
		if got := outcomeOf(target.Addr(), err); got != want {
			t.Errorf("outcomeOf(%v) = %d, want %d", err, got, want)
		}
	}
}

func TestADeadSiblingDelaysNoEjection(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		w.service("web", farA, farB, third)
		w.setSilent(true, farA, third) // the sibling on a third node is the first choice
		w.keepConnecting(enough, ipvs.TCP, farA)
		w.want(farA, out, "once the next sibling has answered")
	})
}
