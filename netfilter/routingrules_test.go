package netfilter

import (
	"net"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestRoutingRulesAheadOfTheLocalTable(t *testing.T) {
	local := netlink.Rule{Priority: 20, Table: unix.RT_TABLE_LOCAL}
	_, pods, _ := net.ParseCIDR("10.244.0.0/16")
	for name, tc := range map[string]struct {
		rule    netlink.Rule
		devices []string
		others  []int
	}{
		"a pod with a security group":    {rule: netlink.Rule{IifName: "vlan1", Table: 101}, devices: []string{"vlan1"}},
		"some sources on a device":       {rule: netlink.Rule{Priority: 10, IifName: "cni0", Src: pods, Table: 101}, others: []int{10}},
		"some sources anywhere":          {rule: netlink.Rule{Priority: 10, Src: pods, Table: 101}, others: []int{10}},
		"some destinations on a device":  {rule: netlink.Rule{Priority: 10, IifName: "eth0", Dst: pods, Table: 101}, others: []int{10}},
		"all devices but one":            {rule: netlink.Rule{Priority: 10, IifName: "eth0", Invert: true, Table: 101}, others: []int{10}},
		"a transparent proxy's mark":     {rule: netlink.Rule{Mark: 0x200, Table: 2004}},
		"the node's own packets":         {rule: netlink.Rule{IifName: "lo", Table: 101}},
		"a VRF, or a prohibition":        {rule: netlink.Rule{IifName: "eth1"}},
		"the local table for one device": {rule: netlink.Rule{IifName: "eth0", Table: unix.RT_TABLE_LOCAL}},
	} {
		t.Run(name, func(t *testing.T) {
			last := netlink.Rule{IifName: "last", Table: 102}
			got := sortEarlyRules([]netlink.Rule{tc.rule, last, last, local})
			if !slices.Equal(got.devices, append(tc.devices, "last")) || !slices.Equal(got.others, tc.others) {
				t.Errorf("ahead of the local table: got %+v, want the devices %q and the last, and the others %v", got, tc.devices, tc.others)
			}
			got = sortEarlyRules([]netlink.Rule{local, tc.rule})
			if len(got.devices)+len(got.others) > 0 {
				t.Errorf("behind the local table: got %+v, want nothing", got)
			}
		})
	}
}
