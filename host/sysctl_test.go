package host

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/config"
)

const absent = "absent"

// stock is a node with 8 CPUs on which the proxy has never run.
var stock = map[string]string{
	"net.core.netdev_max_backlog":                        "1000",
	"net.ipv4.ip_forward":                                "0",
	"net.ipv4.vs.conntrack":                              "0",
	"net.ipv4.vs.expire_nodest_conn":                     "0",
	"net.ipv4.vs.expire_quiescent_template":              "0",
	"net.ipv4.vs.conn_reuse_mode":                        "1",
	"net.ipv4.conf.all.arp_ignore":                       "0",
	"net.ipv4.conf.all.arp_announce":                     "0",
	"net.netfilter.nf_conntrack_max":                     "65536",
	"net.netfilter.nf_conntrack_buckets":                 "16384",
	"net.netfilter.nf_conntrack_tcp_be_liberal":          "0",
	"net.netfilter.nf_conntrack_tcp_timeout_established": "432000",
	"net.netfilter.nf_conntrack_tcp_timeout_close_wait":  "60",
	"net.netfilter.nf_conntrack_udp_timeout":             "30",
	"net.netfilter.nf_conntrack_udp_timeout_stream":      "120",
}

var basics = []string{
	"net.ipv4.vs.conntrack=1", "net.ipv4.vs.expire_nodest_conn=1", "net.ipv4.vs.expire_quiescent_template=1", "net.ipv4.ip_forward=1",
}

// newHost builds the stock node in a folder, with changes applied.
func newHost(t *testing.T, changes map[string]string) procfs {
	t.Helper()
	h := procfs{root: t.TempDir(), openFile: os.OpenFile}
	put(t, h, "sys/devices/system/cpu/online", "0-5,8,10")
	values := maps.Clone(stock)
	maps.Copy(values, changes)
	for name, value := range values {
		if value != absent {
			put(t, h, sysctlPath(name), value)
		}
	}
	return h
}

func put(t *testing.T, h procfs, path, value string) {
	t.Helper()
	path = filepath.Join(h.root, path)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(value+"\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
}

// refusing makes writes fail for paths that hold part. File modes would not stop root.
func refusing(h procfs, part string, errno syscall.Errno) procfs {
	h.openFile = func(name string, flag int, perm fs.FileMode) (*os.File, error) {
		if strings.Contains(name, part) {
			return nil, &fs.PathError{Op: "open", Path: name, Err: errno}
		}
		return os.OpenFile(name, flag, perm)
	}
	return h
}

func allValues(h procfs) map[string]string {
	values := map[string]string{}
	for name := range stock {
		values[name], _ = h.read(sysctlPath(name)) // an absent one reads as empty
	}
	return values
}

func TestEnsure(t *testing.T) {
	sized := SysctlOptions{Conntrack: config.Conntrack{MaxPerCore: 32768, Min: 131072}}
	tests := map[string]struct {
		opts     SysctlOptions
		release  string
		node     map[string]string
		readOnly string
		more     []string // written beyond the basics
		warnings int
	}{
		"Linux 5.8 must not reschedule reused ports": {release: "5.8.18", more: []string{"net.ipv4.vs.conn_reuse_mode=0"}},
		"nor must Linux 4.19":                        {release: "4.19.0-27-amd64", more: []string{"net.ipv4.vs.conn_reuse_mode=0"}},
		"nor must a vendor's 4.18":                   {release: "4.18.0-553.el8_10.x86_64", more: []string{"net.ipv4.vs.conn_reuse_mode=0"}},
		"Linux 5.9 keeps its default":                {release: "5.9-rc1"},
		"so does Linux 6.1":                          {release: "6.1.0"},
		"so does an unknown kernel":                  {release: "custom"},
		"strict ARP": {
			opts: SysctlOptions{ARP: ARPStrict},
			more: []string{"net.ipv4.conf.all.arp_ignore=1", "net.ipv4.conf.all.arp_announce=2"},
		},
		"conntrack timeouts": {
			opts: SysctlOptions{Conntrack: config.Conntrack{
				TCPEstablished: 24 * time.Hour, TCPCloseWait: time.Hour, UDP: 5 * time.Second, UDPStream: time.Minute, TCPBeLiberal: true,
			}},
			more: []string{
				"net.netfilter.nf_conntrack_tcp_timeout_established=86400", "net.netfilter.nf_conntrack_tcp_timeout_close_wait=3600",
				"net.netfilter.nf_conntrack_udp_timeout=5", "net.netfilter.nf_conntrack_udp_timeout_stream=60",
				"net.netfilter.nf_conntrack_tcp_be_liberal=1",
			},
		},
		"the table grows with the CPUs": {
			opts: sized, more: []string{"net.netfilter.nf_conntrack_max=262144", "net.netfilter.nf_conntrack_buckets=65536"},
		},
		"the table has a minimum": {
			opts: SysctlOptions{Conntrack: config.Conntrack{MaxPerCore: 1, Min: 131072}},
			more: []string{"net.netfilter.nf_conntrack_max=131072", "net.netfilter.nf_conntrack_buckets=32768"},
		},
		"the CPUs raise the table only as far as kube-proxy's cap": {
			opts: SysctlOptions{Conntrack: config.Conntrack{MaxPerCore: 200000, Min: 131072}},
			more: []string{"net.netfilter.nf_conntrack_max=1048576", "net.netfilter.nf_conntrack_buckets=262144"},
		},
		"the minimum may pass the cap": {
			opts: SysctlOptions{Conntrack: config.Conntrack{MaxPerCore: 500000, Min: 2000000}},
			more: []string{"net.netfilter.nf_conntrack_max=2000000", "net.netfilter.nf_conntrack_buckets=500000"},
		},
		"maxPerCore 0 ignores the minimum": {opts: SysctlOptions{Conntrack: config.Conntrack{Min: 131072}}},
		"the table never shrinks": {
			opts: sized, node: map[string]string{"net.netfilter.nf_conntrack_max": "999999", "net.netfilter.nf_conntrack_buckets": "99999"},
		},
		"an unlimited table stays so": {
			opts: sized, node: map[string]string{"net.netfilter.nf_conntrack_max": "0"},
			more: []string{"net.netfilter.nf_conntrack_buckets=65536"},
		},
		"another namespace leaves the host's table alone": {
			opts: sized, node: map[string]string{"net.core.netdev_max_backlog": absent}, warnings: 2,
		},
		"a read-only table size only warns": {
			opts: sized, readOnly: "nf_conntrack_max", more: []string{"net.netfilter.nf_conntrack_buckets=65536"}, warnings: 1,
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, tt.node)
			if tt.readOnly != "" {
				h = refusing(h, tt.readOnly, syscall.EACCES)
			}
			tuner := newSysctls(tt.opts, h, tt.release)
			state := allValues(h)

			if err := tuner.Check(); err != nil || !maps.Equal(state, allValues(h)) {
				t.Fatalf("Check() = %v and left %v, want nil and no change", err, allValues(h))
			}
			want := slices.Concat(basics, tt.more)
			if changed, err := tuner.Ensure(); err != nil || !slices.Equal(changed, want) {
				t.Errorf("Ensure() = %q, %v; want %q", changed, err, want)
			}
			for _, assignment := range want {
				name, value, _ := strings.Cut(assignment, "=")
				state[name] = value
			}
			if diff := cmp.Diff(state, allValues(h)); diff != "" {
				t.Errorf("sysctls (-want +got):\n%s", diff)
			}
			if got := tuner.Warnings(); len(got) != tt.warnings {
				t.Errorf("Warnings() = %q, want %d", got, tt.warnings)
			}

			// As after --init-only: all is right, and nothing can be written.
			tuner = newSysctls(tt.opts, refusing(h, "/", syscall.EROFS), tt.release)
			if changed, err := tuner.Ensure(); len(changed) > 0 || errors.Join(err, tuner.Check()) != nil {
				t.Errorf("unprivileged Ensure() = %q, %v; Check() = %v; want nothing", changed, err, tuner.Check())
			}
		})
	}
}

func TestFailuresNameTheFixAndStopNothingElse(t *testing.T) {
	h := newHost(t, map[string]string{"net.ipv4.vs.conntrack": absent})
	tuner := newSysctls(SysctlOptions{}, refusing(h, "expire_", syscall.EROFS), "6.1")
	const want = `set sysctl net.ipv4.vs.conntrack=1: no such file or directory; ip_vs is loaded but this sysctl is missing, so use a kernel built with CONFIG_IP_VS_NFCT; ` +
		`set sysctl net.ipv4.vs.expire_nodest_conn=1, net.ipv4.vs.expire_quiescent_template=1: read-only file system; ` +
		`run as root in a privileged container, or run "ipvs-proxy --init-only" in one first, or mount the node's /proc/sys/net at /host/proc/sys/net`

	if err := tuner.Check(); err == nil || err.Error() != want {
		t.Errorf("Check() = %v, want %s", err, want)
	}
	changed, err := tuner.Ensure()
	if !errors.Is(err, syscall.EROFS) || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Ensure() error = %v, want both causes", err)
	}
	if !slices.Equal(changed, []string{"net.ipv4.ip_forward=1"}) {
		t.Errorf("Ensure() changed %q, want only ip_forward", changed)
	}
}

func TestTimestampsAreSetWhereTheyCanBe(t *testing.T) {
	const name = "net.netfilter.nf_conntrack_timestamp"
	h := newHost(t, map[string]string{name: "0"})
	confined := newSysctls(SysctlOptions{}, refusing(h, "timestamp", syscall.EROFS), "6.12")
	if changed, err := confined.Ensure(); err != nil || !slices.Equal(changed, basics) || len(confined.Warnings()) > 0 {
		t.Errorf("without the privilege: %q, %v and %q", changed, err, confined.Warnings())
	}
	if changed, err := newSysctls(SysctlOptions{}, h, "6.12").Ensure(); err != nil || !slices.Equal(changed, []string{name + "=1"}) {
		t.Errorf("with it: %q and %v", changed, err)
	}
}
