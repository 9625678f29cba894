package host

import (
	"strings"
	"syscall"
	"testing"
)

func TestSetOOMScoreAdj(t *testing.T) {
	const path = "proc/self/oom_score_adj"
	h := newHost(t, nil)
	put(t, h, path, "1000")
	if err := h.setOOMScoreAdj(-9); err != nil {
		t.Fatal(err)
	}
	if got, err := h.read(path); got != "-9" {
		t.Errorf("score = %q, %v; want -9", got, err)
	}

	h = refusing(h, path, syscall.EACCES)
	if err := h.setOOMScoreAdj(-9); err != nil {
		t.Errorf("a score that is already right: %v", err)
	}
	if err := h.setOOMScoreAdj(-999); err == nil || !strings.Contains(err.Error(), "CAP_SYS_RESOURCE") {
		t.Errorf("error = %v, want it to name the capability", err)
	}
}

func TestIPv6Enabled(t *testing.T) {
	for name, c := range map[string]struct {
		disabled string   // for new devices
		devices  []string // that have an address
		want     bool
	}{
		"no IPv6 in the kernel":    {absent, nil, false},
		"on":                       {"0", nil, true},
		"off everywhere":           {"1", nil, false},
		"off only for new devices": {"1", []string{"lo", "bond0.7"}, true},
		"off for the node's own":   {"1", []string{"lo", "kube-ipvs0"}, false},
	} {
		h := newHost(t, map[string]string{"net.ipv6.conf.default.disable_ipv6": c.disabled})
		var addresses string
		for _, device := range c.devices {
			addresses += "20010db8000000000000000000000001 02 40 00 80     " + device + "\n"
		}
		put(t, h, "proc/net/if_inet6", addresses)
		if got := h.ipv6Enabled(); got != c.want {
			t.Errorf("%s: got %t, want %t", name, got, c.want)
		}
	}
}
