package outlier

import (
	"fmt"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// spreadServices makes the Services s0, s1 and so on, each with a pod on node 2 and one on another node. It returns the pods on node 2.
func (w *world) spreadServices(count, otherNode int) []string {
	pods := podsOn(2, count)
	for i, sibling := range podsOn(otherNode, count) {
		w.service(fmt.Sprint("s", i), pods[i], sibling)
	}
	return pods
}

// wantOut counts the ejected pods of spreadServices.
func (w *world) wantOut(pods []string, want int, when string) {
	w.t.Helper()
	got := 0
	for i, pod := range pods {
		if w.ejectionOf(fmt.Sprint("s", i), pod) != in {
			got++
		}
	}
	if got != want {
		w.t.Fatalf("%s: %d pods are ejected, want %d", when, got, want)
	}
}

// In each case node 2 is silent, and its first pod leaves a client and the probes unanswered.
func TestWhenASilentNodeDoesNotSpeakForItsPods(t *testing.T) {
	for name, meanwhile := range map[string]func(w *world, pods []string){
		"its other pods accept probes": func(*world, []string) {},
		"one of its pods answers a client": func(w *world, pods []string) {
			w.setSilent(true, pods...)
			w.answer(pods[9])
		},
		"a third node is silent too": func(w *world, pods []string) {
			w.setSilent(true, pods...)
			w.setSilent(true, others)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, threeNodes, func(w *world) {
				pods := w.spreadServices(10, 3)
				w.setSilent(true, pods[0], secondNode)
				for range 300 {
					meanwhile(w, pods)
					w.keepConnecting(100*time.Millisecond, ipvs.TCP, pods[0])
				}
				w.wantOut(pods, 1, "after 30 s")
				if w.ever != 1 {
					t.Errorf("%d ejections, want only the first pod's", w.ever)
				}
			})
		})
	}
}

// A firewall has closed the node's ports, and a policy denies the probes at all its pods.
func TestOnePodsAnswerBringsBackTheOthersOfASilentNode(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		pods := w.spreadServices(10, 3)
		w.setSilent(true, append(pods, secondNode)...)
		w.keepConnecting(2*time.Second, ipvs.TCP, pods[0])
		w.wantOut(pods, 10, "while nothing answers")
		w.answer(pods[9])
		w.wait(firstHold)
		w.wantOut(pods, 1, "after the answer")
		w.keepConnecting(time.Minute, ipvs.TCP, pods[0], pods[1])
		w.wantOut(pods, 2, "once another pod leaves clients unanswered")

		w.setSilent(false, append(pods, secondNode)...)
		w.wait(time.Minute)
		w.setSilent(true, append(pods, secondNode)...)
		w.keepConnecting(2*time.Second, ipvs.TCP, pods[0])
		w.wantOut(pods, 10, "once the node has answered, and then died")
	})
}

func TestThePodsOfANodeThatFlapsStayOutLonger(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		pods := w.spreadServices(10, 3)
		for _, hold := range []time.Duration{firstHold, 2 * firstHold, 4 * firstHold} {
			w.setSilent(true, append(pods, secondNode)...)
			w.connect(ipvs.TCP, pods[0])
			w.wait(2 * time.Second)
			w.setSilent(false, append(pods, secondNode)...)
			w.wait(hold - time.Second)
			w.wantOut(pods, 10, fmt.Sprint("just before ", hold))
			w.wait(3 * time.Second)
			w.wantOut(pods, 0, fmt.Sprint("after ", hold))
		}
	})
}

func TestASilentNodeEjectsNothingFromAnExemptService(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		pods := w.spreadServices(3, 3)
		w.store.SetService(&cluster.Service{
			Name: cluster.Name{Namespace: "s2", Name: "s2"}, UID: "s2", Balancing: cluster.Balancing{OutlierDetection: new(false)},
		})
		w.setSilent(true, append(pods, secondNode)...)
		w.keepConnecting(2*time.Second, ipvs.TCP, pods[0])
		w.wantOut(pods, 2, "of three Services")
	})
}
