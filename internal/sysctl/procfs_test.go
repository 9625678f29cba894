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

func TestSourcePorts(t *testing.T) {
	has, err := newHost(t, map[string]string{
		"net.ipv4.ip_local_port_range":     "1024\t60999",
		"net.ipv4.ip_local_reserved_ports": "8080,30000-32767",
	}).sourcePorts()
	if err != nil {
		t.Fatal(err)
	}
	for port, want := range map[uint16]bool{1023: false, 1024: true, 8080: false, 8081: true, 30000: false, 32767: false, 60999: true, 61000: false} {
		if has(port) != want {
			t.Errorf("port %d: want %t", port, want)
		}
	}
	for _, content := range []string{"32768", absent} {
		if _, err := newHost(t, map[string]string{"net.ipv4.ip_local_port_range": content}).sourcePorts(); err == nil {
			t.Errorf("a range of %q is no error", content)
		}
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
