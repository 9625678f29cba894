package config

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/spf13/pflag"
)

const (
	typeLines = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n"
	header    = typeLines + "mode: ipvs\n"
)

var compareConfigs = cmp.Options{
	cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{}),
	cmpopts.IgnoreFields(Config{}, "File", "Args", "FileContent", "Warnings"),
}

// parse runs Parse on space-separated args, and on file unless that is empty.
func parse(t *testing.T, file, args string) (*Config, error) {
	t.Helper()
	argv := strings.Fields(args)
	if file != "" {
		path := filepath.Join(t.TempDir(), "config.conf")
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		argv = append(argv, "--config="+path)
	}
	return Parse(argv)
}

func readTestdata(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func cidrs(texts ...string) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, text := range texts {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
}

func defaultConfig(t *testing.T) *Config {
	t.Helper()
	host, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	return &Config{
		NodeName:         strings.ToLower(host),
		Mode:             ModeIPVS,
		Client:           Client{ContentType: "application/vnd.kubernetes.protobuf", QPS: 5, Burst: 10},
		WatchNodes:       true,
		DirectForwarding: DirectIPIP,
		BindAddress:      netip.MustParseAddr("0.0.0.0"),
		HealthzAddress:   netip.MustParseAddrPort("0.0.0.0:10256"),
		MetricsAddress:   netip.MustParseAddrPort("127.0.0.1:10249"),
		SyncPeriod:       30 * time.Second,
		DrainTimeout:     30 * time.Second,
		Scheduler:        "rr",
		MasqueradeBit:    14,
		DetectLocal:      DetectLocal{Mode: ClusterCIDR},
		Conntrack:        Conntrack{MaxPerCore: 32768, Min: 131072, TCPEstablished: 24 * time.Hour, TCPCloseWait: time.Hour},
		OOMScoreAdj:      -999,
	}
}

// everySetting is the result of both everyFlag and everyField.
func everySetting(c *Config) {
	c.NodeName = "node-1"
	c.Client = Client{Kubeconfig: "/k", ContentType: "application/json", QPS: 7.5, Burst: 20}
	c.BindAddress = netip.MustParseAddr("192.0.2.1")
	c.HealthzAddress = netip.MustParseAddrPort("192.0.2.1:1")
	c.MetricsAddress = netip.MustParseAddrPort("[2001:db8::1]:2")
	c.BindHardFail = true
	c.Profiling = true
	c.StrictARP = true
	c.MasqueradeAll = true
	c.SyncPeriod = time.Minute
	c.MinSyncPeriod = 2 * time.Second
	c.Scheduler = "mh"
	c.ExcludeCIDRs = cidrs("10.1.0.0/16", "fd01::/64")
	c.TCPTimeout = 3 * time.Second
	c.TCPFinTimeout = 4 * time.Second
	c.UDPTimeout = 5 * time.Second
	c.MasqueradeBit = 31
	c.OOMScoreAdj = -5
	c.DetectLocal.ClusterCIDRs = cidrs("10.2.0.0/16", "fd02::/64")
	c.NodePortCIDRs = cidrs("10.3.0.0/16")
	c.Conntrack = Conntrack{
		MaxPerCore: 6, Min: 7, TCPBeLiberal: true,
		TCPEstablished: 8 * time.Second, TCPCloseWait: 9 * time.Second, UDP: 10 * time.Second, UDPStream: 11 * time.Second,
	}
	c.Logging = Logging{Verbosity: 3, JSON: true}
}

const everyFlag = `--proxy-mode=ipvs --hostname-override=node-1
	--kubeconfig=/k --kube-api-content-type=application/json --kube-api-qps=7.5 --kube-api-burst=20
	--bind-address=192.0.2.1 --healthz-bind-address=192.0.2.1:1 --metrics-bind-address=[2001:db8::1]:2
	--bind-address-hard-fail --profiling --ipvs-strict-arp --masquerade-all
	--ipvs-sync-period=1m --ipvs-min-sync-period=2s --ipvs-scheduler=mh --ipvs-exclude-cidrs=10.1.0.0/16,fd01::/64
	--ipvs-tcp-timeout=3s --ipvs-tcpfin-timeout=4s --ipvs-udp-timeout=5s --iptables-masquerade-bit=31 --oom-score-adj=-5
	--cluster-cidr=10.2.0.0/16,fd02::/64 --nodeport-addresses=10.3.0.0/16
	--conntrack-max-per-core=6 --conntrack-min=7 --conntrack-tcp-be-liberal --conntrack-tcp-timeout-established=8s
	--conntrack-tcp-timeout-close-wait=9s --conntrack-udp-timeout=10s --conntrack-udp-timeout-stream=11s
	-v 3 --logging-format=json`

const everyField = header + `
hostnameOverride: " Node-1 "
clientConnection: {kubeconfig: /k, contentType: application/json, qps: 7.5, burst: 20}
bindAddress: 192.0.2.1
healthzBindAddress: 192.0.2.1:1
metricsBindAddress: "[2001:db8::1]:2"
bindAddressHardFail: true
enableProfiling: true
ipvs:
  {strictARP: true, syncPeriod: 1m, minSyncPeriod: 2s, scheduler: mh, excludeCIDRs: [10.1.0.0/16, "fd01::/64"],
   tcpTimeout: 3s, tcpFinTimeout: 4s, udpTimeout: 5s}
iptables: {masqueradeAll: true, masqueradeBit: 31}
oomScoreAdj: -5
clusterCIDR: 10.2.0.0/16, fd02::/64
nodePortAddresses: [10.3.0.0/16]
conntrack:
  {maxPerCore: 6, min: 7, tcpBeLiberal: true, tcpEstablishedTimeout: 8s, tcpCloseWaitTimeout: 9s,
   udpTimeout: 10s, udpStreamTimeout: 11s}
logging: {verbosity: 3, format: json}
`

func TestParse(t *testing.T) {
	tests := map[string]struct {
		file, args string
		want       func(*Config) // changes to the defaults
		warnings   []string
		flagsOnly  bool // holds settings that Marshal cannot carry
	}{
		"every flag":  {args: everyFlag, want: everySetting},
		"every field": {file: everyField, want: everySetting},
		"what kubeadm writes": {
			file: readTestdata(t, "kubeadm-1.34.yaml"), args: "--hostname-override=Node-1",
			want: func(c *Config) {
				c.NodeName = "node-1"
				c.Client.Kubeconfig = "/var/lib/kube-proxy/kubeconfig.conf"
				c.DetectLocal.ClusterCIDRs = cidrs("10.244.0.0/16")
			},
		},
		"JSON": {
			file: `{"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration", "mode": "ipvs",
				"clientConnection": {"acceptContentTypes": "application/json"}}`,
			want: func(c *Config) { c.Client.AcceptContentTypes = "application/json" },
		},
		"one of several documents": {
			file: "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n---\n" + header + "ipvs: {scheduler: lc}\n---\n",
			want: func(c *Config) { c.Scheduler = "lc" },
		},
		"null, empty and zero mean the default": {
			file: header + "conntrack: null\noomScoreAdj: \"\"\nipvs: {syncPeriod: 0, minSyncPeriod: null, tcpTimeout: \"\"}\n",
		},
		"booleans as Ansible writes them": {
			file: header + "enableProfiling: yes\nipvs: {strictARP: True}\n",
			want: func(c *Config) {
				c.Profiling = true
				c.StrictARP = true
			},
		},
		"explicit zeros that count": {
			file: header + "oomScoreAdj: 0\niptables: {masqueradeBit: 0}\n" +
				"conntrack: {maxPerCore: 0, min: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0}\n",
			want: func(c *Config) {
				c.OOMScoreAdj = 0
				c.MasqueradeBit = 0
				c.Conntrack = Conntrack{}
			},
		},
		"retired, misspelt and gated keys warn": {
			file: header + "udpIdleTimeout: 250ms\nconntrack: {max: 1}\nipvs: {strictArp: true}\nfeatureGates: {Old: true}\n\"a\\eb\": 1\n",
			warnings: []string{
				`"a\x1bb"`, `"conntrack.max"`, `"ipvs.strictArp" is ignored: did you mean "strictARP"?`, `"udpIdleTimeout"`, `gate "Old"`,
			},
		},
		"the file beats kube-proxy's flags, even where it is silent": {
			file: header + "ipvs: {scheduler: lc}\n", args: "--ipvs-scheduler=mh --kubeconfig=/k --healthz-port=1",
			want:     func(c *Config) { c.Scheduler = "lc" },
			warnings: []string{"--ipvs-scheduler is ignored", "--kubeconfig is ignored", "--healthz-port is ignored"},
		},
		"flags that beat the file": {
			file: header + "hostnameOverride: a\nlogging: {verbosity: 4, format: json}\n",
			args: "--hostname-override=b -v=0 --logging-format=text --master=m --init-only --write-config-to=w " +
				"--manifests=d --drain-timeout=5s --watch-nodes=false",
			want: func(c *Config) {
				c.NodeName = "b"
				c.Client.Master = "m"
				c.InitOnly = true
				c.WriteConfigTo = "w"
				c.Manifests = "d"
				c.DrainTimeout = 5 * time.Second
				c.WatchNodes = false
			},
			flagsOnly: true,
		},
		"a flag without meaning says so once": {
			file: header, args: "--vmodule=a=1 --vmodule=b=2", warnings: []string{"--vmodule has no effect"},
		},
		"underscores in a flag": {args: "--proxy_mode=ipvs"},
		"cleanup takes any mode": {
			args: "--cleanup --proxy-mode=ebpf", flagsOnly: true,
			want: func(c *Config) {
				iptablesDefaults(c)
				c.Cleanup = true
			},
		},
		"an IPv6 bind address moves the defaults": {
			file: header + "bindAddress: \"::\"\n",
			want: func(c *Config) {
				c.BindAddress = netip.IPv6Unspecified()
				c.HealthzAddress = netip.MustParseAddrPort("[::]:10256")
				c.MetricsAddress = netip.MustParseAddrPort("[::1]:10249")
			},
		},
		"addresses without a port": {
			args: "--proxy-mode=ipvs --healthz-bind-address=127.0.0.1 --metrics-bind-address=[::] --metrics-port=9",
			want: func(c *Config) {
				c.HealthzAddress = netip.MustParseAddrPort("127.0.0.1:10256")
				c.MetricsAddress = netip.MustParseAddrPort("[::]:9")
			},
		},
		"an empty flag turns a server off": {
			args: "--proxy-mode=ipvs --healthz-bind-address= --metrics-bind-address=",
			want: func(c *Config) {
				c.HealthzAddress = netip.AddrPort{}
				c.MetricsAddress = netip.AddrPort{}
			},
		},
		"ranges are masked and unmapped": {
			file: header + "ipvs: {excludeCIDRs: [\" 10.1.2.3/16\", \"::ffff:10.9.0.0/112\"]}\n",
			want: func(c *Config) { c.ExcludeCIDRs = cidrs("10.1.0.0/16", "10.9.0.0/16") },
		},
		"NodePorts on primary addresses": {
			file: header + "nodePortAddresses: [primary]\n", want: func(c *Config) { c.NodePortPrimary = true },
		},
		"NodePorts on primary addresses and in a range": {
			file: header + "nodePortAddresses: [10.0.0.0/8, primary]\n",
			want: func(c *Config) {
				c.NodePortPrimary = true
				c.NodePortCIDRs = cidrs("10.0.0.0/8")
			},
		},
		"feature gates in the file": {
			file: header + "featureGates: {AllowServiceExternalIPs: false, PreferSameTrafficDistribution: true, ComponentFlagz: true}\n",
			want: func(c *Config) { c.IgnoreExternalIPs = true },
		},
		"feature gates as flags": {
			args: "--proxy-mode=ipvs --feature-gates=AllowServiceExternalIPs=false,Old=true, --feature-gates=PreferSameTrafficDistribution=False --feature-gates=",
			want: func(c *Config) {
				c.IgnoreExternalIPs = true
				c.IgnoreNodeHints = true
			}, warnings: []string{`gate "Old"`},
		},
		"timeouts past the kernel's range are cut": {
			file: header + "ipvs: {tcpTimeout: 8760h, udpTimeout: 2147483s}\nconntrack: {tcpEstablishedTimeout: 2147484s}\n",
			want: func(c *Config) {
				c.TCPTimeout = 2147483 * time.Second
				c.UDPTimeout = 2147483 * time.Second
				c.Conntrack.TCPEstablished = 2147483 * time.Second
			},
			warnings: []string{"ipvs.tcpTimeout: 8760h0m0s is more than", "conntrack.tcpEstablishedTimeout"},
		},
		"NodePorts on all addresses": {file: header + "nodePortAddresses: [10.0.0.0/8, all]\n"},
		"NodeCIDR does not use the cluster's range": {
			args: "--proxy-mode=ipvs --detect-local-mode=NodeCIDR --cluster-cidr=10.0.0.0/8",
			want: func(c *Config) { c.DetectLocal = DetectLocal{Mode: NodeCIDR} },
		},
		"pods on a bridge": {
			args: "--proxy-mode=ipvs --detect-local-mode=BridgeInterface --pod-bridge-interface=cni0 --pod-interface-name-prefix=cali",
			want: func(c *Config) { c.DetectLocal = DetectLocal{Mode: BridgeInterface, Interface: "cni0"} },
		},
		"pods behind a prefix": {
			args: "--proxy-mode=ipvs --detect-local-mode=InterfaceNamePrefix --pod-bridge-interface=cni0 --pod-interface-name-prefix=cali",
			want: func(c *Config) { c.DetectLocal = DetectLocal{Mode: InterfaceNamePrefix, Interface: "cali"} },
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			got, err := parse(t, tt.file, tt.args)
			if err != nil {
				t.Fatal(err)
			}
			want := defaultConfig(t)
			if tt.want != nil {
				tt.want(want)
			}
			if diff := cmp.Diff(want, got, compareConfigs); diff != "" {
				t.Errorf("config (-want +got):\n%s", diff)
			}
			if len(got.Warnings) != len(tt.warnings) {
				t.Fatalf("warnings = %q, want %q", got.Warnings, tt.warnings)
			}
			for i, part := range tt.warnings {
				if !strings.Contains(got.Warnings[i], part) {
					t.Errorf("warning %q lacks %q", got.Warnings[i], part)
				}
			}
			if !tt.flagsOnly {
				checkRoundTrip(t, got)
			}
		})
	}
}

func checkRoundTrip(t *testing.T, want *Config) {
	t.Helper()
	file, err := want.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	got, err := parse(t, string(file), "")
	if err != nil {
		t.Fatalf("load what Marshal wrote: %v\n%s", err, file)
	}
	if diff := cmp.Diff(want, got, compareConfigs); diff != "" || len(got.Warnings) > 0 {
		t.Errorf("round trip warns %q and differs (-want +got):\n%s", got.Warnings, diff)
	}
}

func TestMarshalLeavesOutTheHostsName(t *testing.T) {
	file, err := defaultConfig(t).Marshal()
	if err != nil || !strings.Contains(string(file), `hostnameOverride: ""`) {
		t.Errorf("Marshal() = %v, want no hostnameOverride in:\n%s", err, file)
	}
}

func TestParseRefuses(t *testing.T) {
	tests := map[string]struct {
		file, args string
		usage      bool
		want       []string
	}{
		"an unknown flag":       {args: "--nope", usage: true, want: []string{"--nope"}},
		"a malformed flag":      {args: "--drain-timeout=5", usage: true, want: []string{"--drain-timeout"}},
		"a version to report":   {args: "--version=v1.2.3", usage: true, want: []string{"--version"}},
		"a gate with no value":  {args: "--feature-gates=AllowServiceExternalIPs", usage: true, want: []string{"expect string=bool"}},
		"a stray argument":      {args: "--profiling true", usage: true, want: []string{`"true"`}},
		"a missing file":        {args: "--config=testdata/none.yaml", want: []string{"testdata/none.yaml", "no such file"}},
		"broken YAML":           {file: header + "ipvs: [\n", want: []string{"config.conf"}},
		"a file without a kind": {file: "mode: ipvs\n", want: []string{"kind: KubeProxyConfiguration"}},
		"a ConfigMap":           {file: "apiVersion: v1\nkind: ConfigMap\n", want: []string{"ConfigMap"}},
		"another API version":   {file: "apiVersion: v2\nkind: KubeProxyConfiguration\n", want: []string{`apiVersion is "v2"`}},
		"two configurations":    {file: header + "---\n" + header, want: []string{"a second KubeProxyConfiguration"}},
		"a huge file":           {file: header + strings.Repeat("#\n", maxFileBytes), want: []string{"config.conf"}},
		"another mode":          {file: typeLines + "mode: kernelspace\n", want: []string{`mode: "kernelspace" is not ipvs, iptables, nftables`}},
		"cleanup with init":     {args: "--cleanup --init-only", want: []string{"--init-only:"}},
		"an unexpanded name":    {args: "--hostname-override=$(NODE_NAME)", want: []string{"was not expanded"}},
		"a rate of NaN":         {args: "--kube-api-qps=NaN", want: []string{"clientConnection.qps:"}},
		"a missing interface":   {args: "--detect-local-mode=BridgeInterface", want: []string{"detectLocal.bridgeInterface: must be set"}},
		"a long interface": {
			args: "--detect-local-mode=InterfaceNamePrefix --pod-interface-name-prefix=0123456789abcdef",
			want: []string{"detectLocal.interfaceNamePrefix:"},
		},
		"a wrong JSON value that spans lines": {
			file: `{"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration", "clusterCIDR": [
				"10.0.0.0/8"
			]}`,
			want: []string{`clusterCIDR: want a string, not [ "10.0.0.0/8" ]`},
		},
		"all wrong types and values at once": {
			file: header + "conntrack: 5\noomScoreAdj: low\nnodePortAddresses: primary\nenableProfiling: 1\n" +
				"ipvs: {syncPeriod: 30, udpTimeout: soon, scheduler: \"r\\nr\"}\n",
			want: []string{
				"conntrack: want a mapping", `oomScoreAdj: want a 32-bit whole number, not "low"`, "nodePortAddresses: want a list",
				"enableProfiling: want true or false", `ipvs.syncPeriod: want a duration such as "30s", not 30`,
				"ipvs.udpTimeout:", `ipvs.scheduler: "r\nr" is not one of dh,`,
			},
		},
		"all values out of range at once": {
			args: `--drain-timeout=-1s --kube-api-burst=-1 --oom-score-adj=1001 --logging-format=xml --bind-address=node
				--healthz-bind-address=:1 --metrics-bind-address=1.2.3.4:65536 --nodeport-addresses=primary,10.0.0.0
				--ipvs-min-sync-period=1m --ipvs-exclude-cidrs=10.0.0.1 --ipvs-tcp-timeout=1ms --iptables-masquerade-bit=32
				--cluster-cidr=10.0.0.0/8,11.0.0.0/8 --detect-local-mode=Guess --conntrack-min=-1 --conntrack-udp-timeout=-1s`,
			want: []string{
				"--drain-timeout:", "clientConnection.burst:", "oomScoreAdj:", "logging.format:", "bindAddress:",
				"healthzBindAddress:", "metricsBindAddress:", "nodePortAddresses:",
				"ipvs.minSyncPeriod:", "ipvs.excludeCIDRs:", "ipvs.tcpTimeout:", "iptables.masqueradeBit:",
				"clusterCIDR:", "detectLocalMode:", "conntrack.min:", "conntrack.udpTimeout:",
			},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			_, err := parse(t, tt.file, tt.args)
			if err == nil {
				t.Fatal("no error")
			}
			if errors.Is(err, ErrUsage) != tt.usage {
				t.Errorf("error %q: is ErrUsage = %t, want %t", err, !tt.usage, tt.usage)
			}
			if strings.Contains(err.Error(), "\n") {
				t.Errorf("error %q is not one line", err)
			}
			for _, part := range tt.want {
				if !strings.Contains(err.Error(), part) {
					t.Errorf("error %q lacks %q", err, part)
				}
			}
		})
	}
}

func TestHelpAndVersionReadNoFile(t *testing.T) {
	for _, flag := range []string{"-h", "--help"} {
		if _, err := Parse([]string{"--config=none", flag}); !errors.Is(err, pflag.ErrHelp) || errors.Is(err, ErrUsage) {
			t.Errorf("%s: error = %v, want only ErrHelp", flag, err)
		}
	}
	for _, flag := range []string{"--version", "--version=raw"} {
		if cfg, err := Parse([]string{"--config=none", flag}); err != nil || !cfg.Version {
			t.Errorf("%s: got %+v, %v; want Version", flag, cfg, err)
		}
	}
}
