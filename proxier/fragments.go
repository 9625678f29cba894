package proxier

import (
	"maps"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// datagramAddrs are the bound IPv4 addresses that have a UDP port. The node's own
// large datagrams reach those only without "don't fragment". The rules clear that
// flag, but the newest kernels ignore such a rule, so the routes keep it from being set.
type datagramAddrs struct {
	users map[netip.Addr]int
	due   map[netip.Addr]struct{} // their routes may still be as the kernel made them
}

func newDatagramAddrs() datagramAddrs {
	return datagramAddrs{users: map[netip.Addr]int{}, due: map[netip.Addr]struct{}{}}
}

// count notes that a frontend has come, with 1, or gone, with -1.
func (d datagramAddrs) count(frontend *plan.Frontend, change int) {
	addr := frontend.Key.Addr.Addr()
	if frontend.Placement != plan.Bound || frontend.Key.Protocol != ipvs.UDP || !addr.Is4() {
		return
	}
	if d.users[addr] == 0 {
		d.due[addr] = struct{}{}
	}
	d.users[addr] += change
	if d.users[addr] == 0 {
		delete(d.users, addr)
		delete(d.due, addr)
	}
}

// noteNewRoute records that an address has been bound, which gives it a fresh local route.
func (d datagramAddrs) noteNewRoute(addr netip.Addr) {
	if d.users[addr] > 0 {
		d.due[addr] = struct{}{}
	}
}

// allowFragments is the write stage that changes the routes that are due.
// A failure costs only large datagrams, so it is just logged, and the next sync tries again.
func (o *sharedObjects) allowFragments(*round) {
	maps.DeleteFunc(o.datagrams.due, func(addr netip.Addr, _ struct{}) bool { return o.addresses.state(addr) != present })
	if len(o.datagrams.due) == 0 {
		return
	}
	if err := o.kernel.Device.AllowFragments(slices.Collect(maps.Keys(o.datagrams.due))); err != nil {
		o.report.Log.Warn("This node's datagrams that are larger than the MTU may not reach Services", zap.Error(err))
		return
	}
	o.datagrams.due = map[netip.Addr]struct{}{} // and let go of a large map
}
