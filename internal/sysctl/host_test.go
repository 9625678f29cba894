package sysctl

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

func TestLocalPortRange(t *testing.T) {
	tests := map[string]struct {
		content   string
		low, high uint16 // zero for an error
	}{
		"the default": {"32768\t60999", 32768, 60999},
		"one number":  {content: "32768"},
		"no file":     {content: absent},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			low, high, err := newHost(t, map[string]string{"net.ipv4.ip_local_port_range": tt.content}).localPortRange()
			if low != tt.low || high != tt.high || (err != nil) != (tt.high == 0) {
				t.Errorf("got %d, %d, %v; want %d, %d", low, high, err, tt.low, tt.high)
			}
		})
	}
}

func TestIPv6Enabled(t *testing.T) {
	for disabled, want := range map[string]bool{"0": true, "1": false, absent: false} {
		if got := newHost(t, map[string]string{"net.ipv6.conf.default.disable_ipv6": disabled}).ipv6Enabled(); got != want {
			t.Errorf("with disable_ipv6 %s: got %t, want %t", disabled, got, want)
		}
	}
}

func TestKernelVersionAgreesWithProc(t *testing.T) {
	release, err := machine.read(sysctlPath("kernel.osrelease"))
	if err != nil {
		t.Fatal(err)
	}
	major, minor := KernelVersion()
	if got := (version{major, minor}); !got.known() || got != parseRelease(release) {
		t.Errorf("KernelVersion() = %v on Linux %s", got, release)
	}
}
