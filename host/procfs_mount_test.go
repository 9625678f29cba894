package host

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestSysctlsAreWrittenThroughTheNodesMount(t *testing.T) {
	h := newHost(t, nil)
	for name, value := range stock {
		put(t, h, "host/"+sysctlPath(name), value)
	}
	h.openFile = func(name string, flag int, perm fs.FileMode) (*os.File, error) {
		if strings.HasPrefix(name, filepath.Join(h.root, "proc")) {
			return nil, syscall.EROFS
		}
		return os.OpenFile(name, flag, perm)
	}
	sysctls := newSysctls(SysctlOptions{}, h, "6.12.0")
	if err := sysctls.Check(); err != nil {
		t.Errorf("Check: %v", err)
	}
	if _, err := sysctls.Ensure(); err != nil {
		t.Errorf("Ensure: %v", err)
	}
	if got, err := h.read("host/proc/sys/net/ipv4/ip_forward"); got != "1" {
		t.Errorf("ip_forward is %q (%v), want 1", got, err)
	}
}
