//go:build kernel

package proxier

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/direct"
)

// Each time that a history settles, the real kernel must hold what a fresh start writes to the fake.
func TestHistoriesEndOnTheKernelAsOnTheFake(t *testing.T) {
	for seed := range 4 {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			if !testutil.Isolate(t) {
				return
			}
			steps := histories.Example(seed)
			synctest.Test(t, func(t *testing.T) {
				r := newKernelRig(t)
				play(r, steps)
				t.Logf("%d steps, %d writes", len(steps), len(r.calls(writeCall)))
			})
		})
	}
}

func newKernelRig(t *testing.T) *rig {
	table, err := ipvs.Open()
	if err != nil {
		t.Fatal(err)
	}
	device := ipvs.NewDevice()
	sets := ipset.New()
	flows := conntrack.New()
	firewall := netfilter.New(sets.Index)
	for _, release := range []func(){table.Close, device.Close, sets.Close, flows.Close, firewall.Close} {
		t.Cleanup(release)
	}
	for _, addr := range localPool { // a source route needs its source
		testutil.Run(t, fmt.Sprint("ip address add ", addr, " dev lo"))
	}
	r := newRig(t, Kernel{IPVS: table, Device: device, Sets: sets, Rules: firewall, Flows: flows, Order: table})
	r.deleteDevice = func() {
		if err := device.Delete(); err != nil {
			t.Fatal(err)
		}
	}
	r.checkScheduler = table.CheckScheduler
	r.checkTunnel = func(ipv6 bool) error { return direct.Device{IPv6: ipv6}.Check() }
	r.tunnels = direct.Host{Config: &r.config, Rules: firewall}
	r.flushFirewall = func() { testutil.Run(t, "nft flush ruleset") }
	return r
}
