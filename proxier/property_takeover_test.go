package proxier

import (
	"slices"
	"sync/atomic"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/direct"
)

// takeOver restarts the proxy on a node that kube-proxy's iptables mode has had meanwhile.
func (h *history) takeOver() {
	h.stop()
	for _, virtual := range h.dump().virtuals {
		h.tamper(ipvs.Op{Verb: ipvs.DeleteVirtual, Key: virtual.Key})
	}
	h.deleteDevice()
	h.flushFirewall()
	h.forgetFlows()
	h.goals = []dump{{}}
	h.drifted = false
	h.old = &checkedPredecessor{t: h.t, kernel: h.tap.inner, tunnels: h.tunnels}
	h.options.Predecessor = h.old
	h.restart(nil)
}

// checkedPredecessor serves until it is removed, and then wants all that the goals agree on to be in the kernel.
type checkedPredecessor struct {
	t       tester
	kernel  Kernel
	tunnels direct.Kernel
	goals   atomic.Pointer[[]dump] // since the take-over began
	drifted atomic.Bool
	removed atomic.Bool
}

func (c *checkedPredecessor) Serving() (bool, error) { return !c.removed.Load(), nil }

func (c *checkedPredecessor) Remove() error {
	if c.removed.Swap(true) || c.drifted.Load() {
		return nil
	}
	goals := *c.goals.Load()
	now := dumpOf(c.kernel, c.tunnels)
	for key := range goals[0].reals {
		if !usable(now.reals[key]) && !slices.ContainsFunc(goals, func(d dump) bool { return !usable(d.reals[key]) }) {
			c.t.Errorf("the predecessor is removed while %s has no usable real server", key)
		}
	}
	for _, addr := range goals[0].addrs {
		if !slices.Contains(now.addrs, addr) && !slices.ContainsFunc(goals, func(d dump) bool { return !slices.Contains(d.addrs, addr) }) {
			c.t.Errorf("the predecessor is removed while %s is not bound", addr)
		}
	}
	return nil
}
