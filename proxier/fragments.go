package proxier

import (
	"maps"
	"net/netip"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// datagramAddrs tracks the IPv4 addresses on kube-ipvs0 that have a UDP frontend.
//
// IPVS refuses the node's own datagram to such an address if it is larger than the path and has "don't fragment" set
// (ensure_mtu_is_adequate in ip_vs_xmit.c). Our rules clear that flag, but some kernels skip the rule: see
// netfilter/datagrams4.go. So each such address also gets a route on which sockets do not set the flag.
type datagramAddrs struct {
	users map[netip.Addr]int
	due   sets.Set[netip.Addr] // the addresses whose route may still lack that setting
}

func newDatagramAddrs() datagramAddrs {
	return datagramAddrs{users: map[netip.Addr]int{}, due: sets.New[netip.Addr]()}
}

// count adds a frontend to the users of its address if change is 1, and removes it if change is -1.
func (d datagramAddrs) count(frontend *plan.Frontend, change int) {
	addr := frontend.Key.Addr.Addr()
	if frontend.Placement != plan.Bound || frontend.Key.Protocol != ipvs.UDP || !addr.Is4() {
		return
	}
	if d.users[addr] == 0 {
		d.due.Insert(addr)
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
		d.due.Insert(addr)
	}
}

// allowFragments is the write stage that changes the routes of the addresses in due, so that sockets do not set "don't fragment".
// A failure costs only large datagrams, so it is just logged, and the next sync tries again.
func (o *sharedObjects) allowFragments(*round) {
	maps.DeleteFunc(o.datagrams.due, func(addr netip.Addr, _ sets.Empty) bool { return o.addresses.state(addr) != present })
	if len(o.datagrams.due) == 0 {
		return
	}
	if err := o.kernel.Device.AllowFragments(o.datagrams.due.UnsortedList()); err != nil {
		o.report.Log.Warn("This node's datagrams that are larger than the MTU may not reach Services", zap.Error(err))
		return
	}
	o.datagrams.due = sets.New[netip.Addr]() // a new map frees the memory of a large one
}
