package host

import (
	"errors"
	"io/fs"
	"math/bits"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// IPVS finds a packet's connection in a hash table of 2^conn_tab_bits buckets. That module parameter cannot change once ip_vs is
// loaded, and its default is 12 on most kernels. Newer kernels lower it on a node with little memory (commit 4f325e26277b,
// "ipvs: dynamically limit the connection hash table"), but never raise it.
const (
	defaultConnTabBits = 12
	// maxConnTabBits is the most that every kernel accepts. That table takes 8 MiB.
	maxConnTabBits = 20

	conntrackBuckets = "net.netfilter.nf_conntrack_buckets"
)

// ConnTabBits returns the conn_tab_bits with which ip_vs is loaded, and the value that gives IPVS as many buckets as conntrack has.
func (t *Sysctls) ConnTabBits() (current, wanted int, err error) {
	current, err = t.host.readInt("sys/module/ip_vs/parameters/conn_tab_bits")
	return current, t.wantedConnTabBits(), err
}

// wantedConnTabBits goes by conntrack's present size, or by the size that Ensure will set if that is larger.
func (t *Sysctls) wantedConnTabBits() int {
	buckets, _ := t.host.readInt(sysctlPath(conntrackBuckets)) // 0 while nf_conntrack is not loaded
	for _, setting := range t.settings {
		if setting.name == conntrackBuckets {
			buckets = max(buckets, setting.value)
		}
	}
	return min(bits.Len(uint(max(buckets, 1)-1)), maxConnTabBits)
}

// LoadIPVS loads ip_vs with a connection table as large as conntrack's. loadConntrack must make the kernel load nf_conntrack,
// on which ip_vs depends.
//
// LoadIPVS does nothing if ip_vs is loaded, if the operator has configured how it loads, or if that configuration cannot be seen.
// It reports no failure: the first request to IPVS then makes the kernel load ip_vs through modprobe.
func (t *Sysctls) LoadIPVS(loadConntrack func() error) {
	path := t.host.unconfiguredIPVSModule(KernelRelease())
	if path == "" || loadConntrack() != nil {
		return
	}
	tableBits := t.wantedConnTabBits()
	if tableBits <= defaultConnTabBits {
		return
	}
	module, err := os.Open(path)
	if err != nil {
		return
	}
	defer module.Close()
	flags := 0
	if filepath.Ext(path) != ".ko" {
		flags = unix.MODULE_INIT_COMPRESSED_FILE // needs Linux 5.17 and CONFIG_MODULE_DECOMPRESS
	}
	_ = unix.FinitModule(int(module.Fd()), "conn_tab_bits="+strconv.Itoa(tableBits), flags)
}

// namesIPVS matches the module's name as modprobe accepts it, but not the name of a scheduler such as ip_vs_rr.
var namesIPVS = regexp.MustCompile(`\bip[_-]vs\b`)

// unconfiguredIPVSModule returns the file of the module ip_vs. It returns "" unless ip_vs is certainly neither loaded nor configured.
func (h procfs) unconfiguredIPVSModule(release string) string {
	if _, err := os.Stat(filepath.Join(h.root, "sys/module/ip_vs")); !errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	if cmdline, err := h.read("proc/cmdline"); err != nil || namesIPVS.MatchString(cmdline) {
		return ""
	}
	// An operator can turn the loading of modules off, or hand it to a program with rules of its own.
	loader, _ := h.read(sysctlPath("kernel.modprobe"))
	if !slices.Contains([]string{"/sbin/modprobe", "/usr/sbin/modprobe", "/bin/modprobe", "/usr/bin/modprobe"}, loader) {
		return ""
	}
	// Our image has no /etc/modprobe.d, so a root that has one is the node's. A container may have the node's root at /host.
	for _, dir := range [...]string{"host", ""} {
		node := procfs{root: filepath.Join(h.root, dir)}
		if _, err := os.Stat(filepath.Join(node.root, "etc/modprobe.d")); err != nil {
			continue
		}
		if node.modprobeMayConfigureIPVS() {
			return ""
		}
		return node.ipvsModule(release)
	}
	return ""
}

// modprobeMayConfigureIPVS reports whether a file in the folders of modprobe.d(5) names ip_vs outside a comment, or cannot be read.
func (h procfs) modprobeMayConfigureIPVS() bool {
	for _, parent := range [...]string{"etc", "run", "usr/local/lib", "usr/lib", "lib"} {
		dir := filepath.Join(parent, "modprobe.d")
		files, err := os.ReadDir(filepath.Join(h.root, dir))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return true
		}
		for _, file := range files {
			if filepath.Ext(file.Name()) != ".conf" {
				continue
			}
			text, err := h.read(filepath.Join(dir, file.Name()))
			if err != nil {
				return true
			}
			for line := range strings.Lines(text) {
				if !strings.HasPrefix(strings.TrimSpace(line), "#") && namesIPVS.MatchString(line) {
					return true
				}
			}
		}
	}
	return false
}

// ipvsModule returns the file that modules.dep gives for ip_vs, or "". Each line of modules.dep is "FILE: DEPENDENCIES".
func (h procfs) ipvsModule(release string) string {
	dir := filepath.Join("lib/modules", release)
	list, _ := h.read(filepath.Join(dir, "modules.dep"))
	for line := range strings.Lines(list) {
		if file, _, _ := strings.Cut(line, ":"); strings.Contains(file, "/ip_vs.ko") {
			return filepath.Join(h.root, dir, file)
		}
	}
	return ""
}
