package host

import (
	"syscall"
	"testing"
)

func TestHidingHostScopeMakesNoDeviceAnswerMore(t *testing.T) {
	for name, c := range map[string]struct {
		all, device, want string
		readOnly          bool
	}{
		"a stock node":                           {all: "0", device: "0", want: "3"},
		"a strict node":                          {all: "1", device: "0", want: "1"},
		"a stricter node":                        {all: "2", device: "0", want: "2"},
		"a silent node":                          {all: "8", device: "0", want: "8"},
		"a silent device":                        {all: "0", device: "8", want: "3"},
		"a strict device":                        {all: "0", device: "2", want: "1"},
		"a strict device that came later":        {all: "3", device: "1", want: "1"},
		"the same, in an unprivileged container": {all: "3", device: "1", want: "3", readOnly: true},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, map[string]string{allARPIgnore: c.all})
			put(t, h, "proc/sys/net/ipv4/conf/eth0.100/arp_ignore", c.device)
			if c.readOnly {
				h = refusing(h, "arp_ignore", syscall.EROFS)
			}
			if _, err := newSysctls(SysctlOptions{ARP: ARPHideHostScope}, h, "6.12").Ensure(); err != nil {
				t.Fatal(err)
			}
			got := allValues(h)
			ignore := got[allARPIgnore]
			announce := got["net.ipv4.conf.all.arp_announce"]
			if ignore != c.want || announce != "2" {
				t.Errorf("arp_ignore is %s and arp_announce %s, want %s and 2", ignore, announce, c.want)
			}
		})
	}
}
