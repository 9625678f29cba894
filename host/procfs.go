package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"

	"github.com/ipvs-proxy/ipvs-proxy/internal/sysctl"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// SetOOMScoreAdj sets this process's oom_score_adj, unless it has that value.
func SetOOMScoreAdj(score int) error { return machine.setOOMScoreAdj(score) }

// IPv6Enabled reports whether the node can use IPv6: either new devices get IPv6,
// or one of the node's own devices has an IPv6 address.
func IPv6Enabled() bool { return machine.ipv6Enabled() }

// KernelRelease returns what "uname -r" prints.
func KernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only on a bad pointer
	return unix.ByteSliceToString(name.Release[:])
}

// LacksModule reports whether a kernel module is certainly missing: not loaded, not built in and not installed.
// It loads nothing. It returns false if it cannot read the lists in /lib/modules.
func LacksModule(name string) bool {
	if _, err := os.Stat("/sys/module/" + name); err == nil {
		return false
	}
	for _, list := range [...]string{"modules.builtin", "modules.dep"} {
		if text, err := machine.read("lib/modules/" + KernelRelease() + "/" + list); err != nil || strings.Contains(text, "/"+name+".ko") {
			return false
		}
	}
	return true
}

// procfs is a machine's /proc and /sys.
type procfs struct {
	root     string
	openFile func(name string, flag int, perm fs.FileMode) (*os.File, error)
}

var machine = procfs{root: "/", openFile: os.OpenFile}

func sysctlPath(name string) string {
	return "proc/sys/" + strings.ReplaceAll(name, ".", "/")
}

func (h procfs) read(path string) (string, error) {
	content, err := os.ReadFile(filepath.Join(h.root, path))
	return strings.TrimSpace(string(content)), err
}

func (h procfs) readInt(path string) (int, error) {
	text, err := h.read(path)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(text)
}

func (h procfs) writeInt(path string, value int) error { return h.write(path, strconv.Itoa(value)) }

func (h procfs) write(path, value string) error {
	f, err := h.openFile(sysctl.WritePath(h.root, path), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	if _, err := f.WriteString(value + "\n"); err != nil {
		return errors.Join(err, f.Close())
	}
	return f.Close()
}

// checkWritable returns nil if the file could be written. Opening the file is enough,
// because open checks both for a read-only mount and for the caller's privileges.
func (h procfs) checkWritable(path string) error {
	f, err := h.openFile(sysctl.WritePath(h.root, path), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return f.Close()
}

// inInitialNetns reports whether this process is in the machine's initial network namespace. It looks for a parameter
// that the kernel registers only there. Comparing namespaces with PID 1 would not work in a container.
func (h procfs) inInitialNetns() bool {
	_, err := h.read(sysctlPath("net.core.netdev_max_backlog"))
	return err == nil
}

// cpus counts the machine's CPUs. runtime.NumCPU counts only this process's,
// and the conntrack table serves the whole node.
func (h procfs) cpus() int {
	online, _ := h.read("sys/devices/system/cpu/online")
	cpus, _ := cpuset.Parse(online) // empty where /sys is not mounted
	return cmp.Or(cpus.Size(), runtime.NumCPU())
}

func (h procfs) setOOMScoreAdj(score int) error {
	const path = "proc/self/oom_score_adj"
	if current, err := h.readInt(path); err == nil && current == score {
		return nil
	}
	switch err := h.writeInt(path, score); {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("set oom_score_adj to %d: %w; grant CAP_SYS_RESOURCE or raise oomScoreAdj", score, cause(err))
	case err != nil:
		return fmt.Errorf("set oom_score_adj to %d: %w", score, err)
	}
	return nil
}

func (h procfs) ipv6Enabled() bool {
	// Reading "default" is enough, because a write to "all" sets "default" too.
	if disabled, err := h.readInt(sysctlPath("net.ipv6.conf.default.disable_ipv6")); err != nil || disabled == 0 {
		return err == nil
	}
	// New devices get no IPv6. But ipvs.Device.Ensure turns IPv6 on for kube-ipvs0 if the node has an IPv6 address.
	return ipvs.NodeHasIPv6(os.DirFS(h.root))
}
