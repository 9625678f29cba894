package outlier

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// These tests count the detector's work in simulated time: the SYNs of its probes, and its writes to the kernel.

// takeWork returns the number of SYNs and of whole writes of the suspects' table since the last call.
func (w *world) takeWork() (syns, tableWrites int) {
	defer w.lock()()
	for _, count := range w.dialled {
		syns += count
	}
	tableWrites = w.tableWrites
	clear(w.dialled)
	w.tableWrites = 0
	return syns, tableWrites
}

func TestAQuarterOfALargeServiceDies(t *testing.T) {
	inWorld(t, threeNodes, func(w *world) {
		pods := podsOn(2, 200)
		w.service("web", pods...)
		for i := 0; i < len(pods); i += 4 {
			w.setSilent(true, pods[i])
		}
		// Round robin at 20 connections a second reaches each pod once. 40 connections take 2 s.
		for i := range len(pods) + 40 {
			if i < len(pods) && i%4 == 0 {
				w.connect(ipvs.TCP, pods[i])
			}
			if i >= 40 && i%4 == 0 {
				w.want(pods[i-40], out, "2 s after its first lost SYN")
			}
			w.wait(50 * time.Millisecond)
		}
		w.wantEjected(50, "in the end")
		if syns, tableWrites := w.takeWork(); syns > 500 || tableWrites > 3 {
			t.Errorf("%d SYNs and %d writes of the whole table, want at most 500 and 3", syns, tableWrites)
		}

		w.wait(time.Minute)
		if syns, _ := w.takeWork(); syns > 10*60 {
			t.Errorf("%d SYNs in the next minute, want at most ten a second", syns)
		}

		w.setSilent(false, pods...)
		w.wait(7 * time.Second)
		w.wantEjected(0, "once they answer")
	})
}

func TestADeadNodeWithAPodInEachOfManyServices(t *testing.T) {
	for name, test := range map[string]struct {
		nodes       []string
		siblingNode int
	}{"beside a third node": {threeNodes, 3}, "of two nodes": {twoNodes, 1}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, test.nodes, func(w *world) {
				lost := w.spreadServices(100, test.siblingNode)
				w.service("single", farA)
				w.setSilent(true, append(lost, farA, secondNode)...)
				for _, pod := range lost[:20] {
					w.connect(ipvs.TCP, pod)
					w.wait(100 * time.Millisecond)
				}
				w.wantOut(lost, 100, "after 2 s")
				if syns, _ := w.takeWork(); syns > 120 {
					t.Errorf("%d SYNs to eject them, want at most 120", syns)
				}

				w.wait(time.Minute)
				if syns, _ := w.takeWork(); syns > 2*60 {
					t.Errorf("%d SYNs in the next minute, want at most two a second", syns)
				}
				if !w.ejectionOf("s99", lost[99]).Dead {
					t.Error("the connections of a pod that no client has tried are not reset")
				}

				w.setSilent(false, append(lost, secondNode)...)
				w.wait(3 * time.Second)
				w.wantOut(lost, 0, "3 s after the node is back")
			})
		})
	}
}

func TestManyNodesThatNeverAnswerCostLittle(t *testing.T) {
	inNewWorld(t, nil, func(w *world) {
		peers := cluster.Peers{Kubelets: map[string]netip.AddrPort{}}
		for i := range 5000 {
			addr := fmt.Sprintf("10.200.%d.%d", i/250, 1+i%250)
			peers.Kubelets[addr] = netip.AddrPortFrom(ip(addr), 10250)
			w.setSilent(true, addr)
		}
		w.store.SetPeers(peers)
		w.wait(10 * time.Second)
		w.takeWork()
		w.wait(time.Minute)
		if syns, _ := w.takeWork(); syns == 0 || syns > 70 {
			t.Errorf("%d SYNs in a minute, want about one a second", syns)
		}
	})
}

func TestNodesThatAnswerAreProbedOnceAndSoon(t *testing.T) {
	inNewWorld(t, nil, func(w *world) {
		peers := cluster.Peers{Kubelets: map[string]netip.AddrPort{}}
		for i := range 1000 {
			addr := fmt.Sprintf("10.200.%d.%d", i/250, 1+i%250)
			peers.Kubelets[addr] = netip.AddrPortFrom(ip(addr), 10250)
		}
		w.store.SetPeers(peers)
		w.wait(51 * time.Second)
		first, _ := w.takeWork()
		w.wait(5 * time.Minute)
		if later, _ := w.takeWork(); first != 1000 || later != 0 {
			t.Errorf("%d SYNs at first and %d later, want 1000 and 0", first, later)
		}
	})
}
