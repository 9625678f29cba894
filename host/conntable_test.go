package host

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// machineWith returns a machine that has only the given files.
func machineWith(t *testing.T, files map[string]string) procfs {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return procfs{root: root}
}

func TestIPVSIsLoadedOnlyIfTheOperatorHasNotConfiguredIt(t *testing.T) {
	const (
		dependencies = "kernel/ip_vs_rr.ko.xz: kernel/ip_vs.ko.xz\nkernel/ip_vs.ko.xz: kernel/nf_conntrack.ko.xz\n"
		module       = "/lib/modules/6.12/kernel/ip_vs.ko.xz"
		etc          = "etc/modprobe.d/a.conf"
	)
	type files = map[string]string
	for name, test := range map[string]struct {
		files files
		want  string
	}{
		"nothing is configured":            {files{etc: "blacklist floppy"}, module},
		"a comment":                        {files{etc: " # options ip_vs conn_tab_bits=8"}, module},
		"a file that modprobe ignores":     {files{etc + ".bak": "blacklist ip_vs"}, module},
		"another module's option":          {files{etc: "options ip_vs_ftp ports=21"}, module},
		"an option":                        {files{etc: "options ip_vs conn_tab_bits=12"}, ""},
		"a dash and a continued line":      {files{etc: "options \\\r\n\tip-vs conn_tab_bits=12\r\n"}, ""},
		"a vendor's blacklist":             {files{etc: "", "usr/lib/modprobe.d/a.conf": "blacklist ip_vs"}, ""},
		"the kernel's command line":        {files{etc: "", "proc/cmdline": "ro ip_vs.conn_tab_bits=14"}, ""},
		"a blacklist on the command line":  {files{etc: "", "proc/cmdline": "modprobe.blacklist=floppy,ip_vs"}, ""},
		"another loader":                   {files{etc: "", "proc/sys/kernel/modprobe": "/bin/false"}, ""},
		"already loaded":                   {files{etc: "", "sys/module/ip_vs/initstate": "live"}, ""},
		"a container with only modules":    {nil, ""},
		"a container with the node's root": {files{"host/" + etc: "", "host/lib/modules/6.12/modules.dep": dependencies}, "/host" + module},
		"an option in the node's root":     {files{etc: "", "host/" + etc: "options ip_vs conn_tab_bits=8"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			all := files{"proc/cmdline": "ro quiet", "proc/sys/kernel/modprobe": "/sbin/modprobe\n", "lib/modules/6.12/modules.dep": dependencies}
			maps.Copy(all, test.files)
			h := machineWith(t, all)
			if got := strings.TrimPrefix(h.unconfiguredIPVSModule("6.12"), h.root); got != test.want {
				t.Errorf("module = %q, want %q", got, test.want)
			}
		})
	}
}

func TestIPVSGetsAsManyBucketsAsConntrack(t *testing.T) {
	for name, test := range map[string]struct {
		present          string
		configured, want int
	}{
		"a power of two":         {"262144", 32768, 18},
		"rounded up":             {"7680", 0, 13},
		"conntrack will grow":    {"16384", 65536, 16},
		"more than kernels take": {"4194304", 0, 20},
	} {
		s := Sysctls{
			host:     machineWith(t, map[string]string{sysctlPath(conntrackBuckets): test.present}),
			settings: []setting{{name: conntrackBuckets, value: test.configured}},
		}
		if got := s.wantedConnTabBits(); got != test.want {
			t.Errorf("%s: conn_tab_bits = %d, want %d", name, got, test.want)
		}
	}
}
