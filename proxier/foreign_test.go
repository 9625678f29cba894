package proxier

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// floatingIP is in the node's network, and routedIP in none.
const floatingIP, routedIP = "192.168.0.100", "198.51.100.7"

func (r *rig) addNeighbours(addr string) ipvs.Key {
	key := keyOf(ip(addr), 6443, ipvs.TCP)
	r.tamper(ipvs.Op{Verb: ipvs.CreateVirtual, Key: key, Settings: ipvs.Settings{Scheduler: "wlc"}},
		ipvs.Op{Verb: ipvs.CreateReal, Key: key, Real: netip.AddrPortFrom(ip(peerIP), 6443), Weight: 5})
	return key
}

// deleteUndeclared deletes the virtual servers that pass for a neighbour's, because drift has removed their ipset entries.
func (r *rig) deleteUndeclared() {
	kernel := r.dump()
	ownership := Ownership{Networks: r.host.Networks(), HasEntry: func(e kubeproxy.SetEntry) bool { return slices.Contains(kernel.entries, e) }}
	for _, virtual := range kernel.virtuals {
		if virtual.Key.Fwmark == 0 && ownership.IsForeign(virtual.Key) {
			r.tamper(ipvs.Op{Verb: ipvs.DeleteVirtual, Key: virtual.Key})
		}
	}
}

func TestANeighboursVirtualServerStays(t *testing.T) {
	for name, test := range map[string]struct {
		addr  string
		local []string
	}{
		"on the node's own address":     {nodeIP, []string{nodeIP}},
		"on a floating address":         {floatingIP, []string{nodeIP, floatingIP}},
		"on a backup node":              {floatingIP, []string{nodeIP}},
		"on an address from elsewhere":  {routedIP, []string{nodeIP, routedIP}},
		"beside a Service's other port": {floatingIP, []string{nodeIP}},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.setLocalAddresses(ips(test.local...))
				if strings.HasPrefix(name, "beside") {
					r.apply(put(svc("web", webIP, externalIP(floatingIP))), endpoints("web", ready(podA)))
				}
				key := r.addNeighbours(test.addr)
				r.start()
				for _, local := range [][]string{test.local, {nodeIP}, test.local} { // the address moves away and back
					r.setLocalAddresses(ips(local...))
					r.wait(2 * syncPeriod)
					r.expectWeights(key, weights{peerIP: 5})
				}
				expect(t, "repairs", r.logs.FilterMessage("Repairing a change that was not ours").Len(), 0)
			})
		})
	}
}

func TestTheAuditLeavesANeighboursVirtualServer(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP)))
		theirs := r.addNeighbours(floatingIP)
		stray := r.addNeighbours(routedIP)
		r.wait(2 * syncPeriod)
		r.expectWeights(theirs, weights{peerIP: 5})
		r.expectWeights(stray, nil)
	})
}

func TestANeighboursVirtualServerIsNoInheritedService(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.addNeighbours(floatingIP)
		r.launch(make(chan struct{}))
		expect(t, "no Services", r.proxier.Status().NoServices, true)
	})
}

// The proxy's writes stop after each number of them in turn, as in a crash. Then the Service goes while it is down.
func TestAnOrphanOnANodeAddressGoesAfterAnyCrash(t *testing.T) {
	onNode := []option{nodePort(30080), externalIP(nodeIP)}
	ordinary := put(svc("web", webIP, onNode...))
	local := put(svc("web", webIP, append(onNode, externalLocal)...))
	for name, test := range map[string]struct{ before, during change }{
		"created":         {remove("web"), ordinary},
		"deleted":         {ordinary, remove("web")},
		"Local, deleted":  {local, remove("web")},
		"no longer Local": {local, ordinary},
		"now Local":       {ordinary, local},
	} {
		t.Run(name, func(t *testing.T) {
			for writes, crashed := 0, true; crashed; writes++ {
				onFake(t, func(_ *testing.T, r *rig) {
					r.startWith(test.before, endpoints("web", ready(podA)))
					left := writes
					r.tap.setFault(onlyWrites(func(string) fault {
						left--
						if left < 0 {
							return refused
						}
						return noFault
					}))
					r.apply(test.during)
					r.stop()
					crashed = left < 0
					r.tap.setFault(nil)
					r.startWith(remove("web"))
					r.expectAsFresh()
				})
			}
		})
	}
}

func TestAnOrphanOnANodeAddressGoesAfterAFailedWrite(t *testing.T) {
	web := put(svc("web", webIP, nodePort(30080), externalIP(nodeIP)))
	for failing, test := range map[string]struct{ before, during change }{
		"KUBE-":                 {remove("web"), web},
		"delete virtual server": {web, remove("web")},
	} {
		t.Run(failing, func(t *testing.T) {
			onFake(t, func(_ *testing.T, r *rig) {
				r.startWith(test.before, endpoints("web", ready(podA)))
				r.tap.setFault(onlyWrites(func(write string) fault {
					if strings.Contains(write, failing) {
						return refused
					}
					return noFault
				}))
				r.apply(test.during)
				r.stop()
				r.tap.setFault(nil)
				r.startWith(remove("web"))
				r.expectAsFresh()
			})
		})
	}
}
