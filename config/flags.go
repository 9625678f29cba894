package config

import (
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/kube-proxy/config/v1alpha1"
)

// precedence says whether a flag or the file given to --config wins, or whether the flag has no effect at all.
type precedence int

const (
	flagWins precedence = iota
	fileWins
	noEffect
)

// flagGroups lists every flag, in the order of --help.
var flagGroups = []struct {
	title      string
	precedence precedence
	define     func(*flagValues, *pflag.FlagSet)
}{
	{"Flags of ipvs-proxy", flagWins, (*flagValues).defineOwn},
	{"Flags of kube-proxy that always apply", flagWins, (*flagValues).defineGeneral},
	{"IPVS (ignored with --config)", fileWins, (*flagValues).defineIPVS},
	{"Traffic (ignored with --config)", fileWins, (*flagValues).defineTraffic},
	{"Conntrack (ignored with --config)", fileWins, (*flagValues).defineConntrack},
	{"Process and API client (ignored with --config)", fileWins, (*flagValues).defineProcess},
	{"Accepted for kube-proxy's sake, with no effect", noEffect, (*flagValues).defineInert},
	{"Retired from kube-proxy, and accepted with no effect", noEffect, (*flagValues).defineRetired},
}

// flagValues receives the command line.
type flagValues struct {
	// cfg receives the flags that have no field in a configuration file.
	cfg Config
	// doc receives the flags that are ignored when a configuration file is given.
	doc v1alpha1.KubeProxyConfiguration

	// hostname, logFormat and verbosity each override one field of doc or of the file. The two ports complete a bind
	// address of doc that has no port, and are ignored when a file is given.
	hostname, logFormat      string
	verbosity                uint32
	healthzPort, metricsPort uint16

	scrapeAddress string
	help          bool
}

// commandLine is the set of all flags with the values they are bound to.
type commandLine struct {
	flagValues
	all *pflag.FlagSet
	// groups has one flag set for each entry of flagGroups, in the same order.
	groups []*pflag.FlagSet
}

func newCommandLine() *commandLine {
	c := &commandLine{all: pflag.NewFlagSet("ipvs-proxy", pflag.ContinueOnError)}
	c.all.SetOutput(io.Discard)
	// Accept an underscore in place of a dash in a flag's name, as Kubernetes programs do.
	c.all.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	applyDefaults(&c.doc)
	for _, group := range flagGroups {
		fs := pflag.NewFlagSet(group.title, pflag.ContinueOnError)
		fs.SortFlags = false
		group.define(&c.flagValues, fs)
		c.groups = append(c.groups, fs)
		c.all.AddFlagSet(fs)
	}
	return c
}

// Flags returns a new set of the flags that [Parse] accepts. A subcommand uses the set to tell the proxy's
// flags from its own.
func Flags() *pflag.FlagSet { return newCommandLine().all }

// Flags returns every flag, with the value that the command line gave it or its default.
func (c *Config) Flags() *pflag.FlagSet {
	flags := Flags()
	_ = flags.Parse(c.Args) // cannot fail: Parse has accepted the same arguments
	return flags
}

// given returns the names of the flags with precedence p that the command line sets.
func (c *commandLine) given(p precedence) []string {
	var names []string
	for i, group := range flagGroups {
		if group.precedence != p {
			continue
		}
		c.groups[i].VisitAll(func(f *pflag.Flag) {
			if f.Changed {
				names = append(names, "--"+f.Name)
			}
		})
	}
	return names
}

// flagOnly returns a Config with the settings that only a flag can give.
func (c *commandLine) flagOnly() Config {
	cfg := c.cfg
	cfg.DirectForwardingGiven = c.all.Changed("direct-forwarding")
	return cfg
}

// validateFlagOnly checks the settings that only a flag can give.
func validateFlagOnly(cfg *Config, r *report) {
	if cfg.Cleanup && cfg.InitOnly {
		r.fault("--init-only", "cannot be combined with --cleanup")
	}
	r.notNegative("--drain-timeout", cfg.DrainTimeout)
	if !slices.Contains([]DirectForwarding{DirectIPIP, DirectGUE, DirectOff}, cfg.DirectForwarding) {
		r.fault("--direct-forwarding", "%q is not %s, %s or %s", cfg.DirectForwarding, DirectIPIP, DirectGUE, DirectOff)
	}
}

func (v *flagValues) defineOwn(fs *pflag.FlagSet) {
	fs.StringVar(&v.cfg.Manifests, "manifests", "", "Read Services, EndpointSlices and the Node from the files in `DIR`, not from an API server.")
	fs.DurationVar(&v.cfg.DrainTimeout, "drain-timeout", defaultDrainTimeout, "How long connections may keep a real server whose pod has terminated.")
	fs.BoolVar(&v.cfg.WatchNodes, "watch-nodes", true, "Watch all Nodes while external IPs, outlier detection or the scrape address need them.")
	fs.StringVar(&v.scrapeAddress, "metrics-scrape-address", "", "Also serve /metrics, to the cluster's nodes and pods alone, on `IP[:PORT]`; the port defaults to 10249.")
	fs.BoolVar(&v.cfg.ServiceMetrics, "service-metrics", false, "Export the connections, packets and bytes of each Service port.")
	fs.BoolVar(&v.cfg.OutlierDetection, "outlier-detection", false, "Stop sending connections to endpoints that do not answer them.")
	fs.StringVar((*string)(&v.cfg.DirectForwarding), "direct-forwarding", string(DirectIPIP), "The `TUNNEL` for Services that ask for direct server return: ipip or gue; off forbids it.")
	fs.BoolVar(&v.cfg.InputAcceptOutside, "input-accept-outside", false, "Let outside clients reach declared Service ports through an iptables INPUT policy of DROP. (default true, unless the mode is ipvs)")
}

func (v *flagValues) defineGeneral(fs *pflag.FlagSet) {
	fs.StringVar(&v.cfg.File, "config", "", "Read a KubeProxyConfiguration from `FILE`.")
	fs.StringVar(&v.hostname, "hostname-override", "", "The `NAME` of this Node, if it is not the host name.")
	fs.StringVar(&v.cfg.Client.Master, "master", "", "The API server's `URL`, in place of the kubeconfig's.")
	fs.BoolVar(&v.cfg.Cleanup, "cleanup", false, "Remove what the proxy wrote to the kernel, and exit.")
	fs.BoolVar(&v.cfg.InitOnly, "init-only", false, "Do the setup that needs a privileged container, and exit.")
	fs.StringVar(&v.cfg.WriteConfigTo, "write-config-to", "", "Write the effective configuration to `FILE`, and exit.")
	fs.StringVar(&v.logFormat, "logging-format", formatText, "The log `FORMAT`: text or json.")
	fs.Uint32VarP(&v.verbosity, "v", "v", 0, "The log `LEVEL`; 2 and up adds debug messages.")
	fs.VarPF((*versionValue)(&v.cfg.Version), "version", "", "Print the version and exit.").NoOptDefVal = "true"
	fs.BoolVarP(&v.help, "help", "h", false, "Print this help and exit.")
}

func (v *flagValues) defineIPVS(fs *pflag.FlagSet) {
	ipvs := &v.doc.IPVS
	fs.StringVar((*string)(&v.doc.Mode), "proxy-mode", "", "The `MODE` of kube-proxy whose defaults apply: ipvs, iptables or nftables; empty is iptables. The proxy always runs IPVS.")
	fs.StringVar(&ipvs.Scheduler, "ipvs-scheduler", ipvs.Scheduler, "The scheduler's `NAME`, such as rr, lc or mh.")
	fs.DurationVar(&ipvs.SyncPeriod.Duration, "ipvs-sync-period", ipvs.SyncPeriod.Duration, "The time between audits of the kernel.")
	fs.DurationVar(&ipvs.MinSyncPeriod.Duration, "ipvs-min-sync-period", 0, "The least time between two syncs.")
	fs.StringSliceVar(&ipvs.ExcludeCIDRs, "ipvs-exclude-cidrs", nil, "Never remove others' virtual servers in these `CIDRS`.")
	fs.BoolVar(&ipvs.StrictARP, "ipvs-strict-arp", false, "Do not answer ARP for Service addresses, as MetalLB needs.")
	fs.DurationVar(&ipvs.TCPTimeout.Duration, "ipvs-tcp-timeout", 0, "The timeout of idle TCP connections.")
	fs.DurationVar(&ipvs.TCPFinTimeout.Duration, "ipvs-tcpfin-timeout", 0, "The timeout of TCP connections after a FIN.")
	fs.DurationVar(&ipvs.UDPTimeout.Duration, "ipvs-udp-timeout", 0, "The timeout of UDP flows.")
}

func (v *flagValues) defineTraffic(fs *pflag.FlagSet) {
	doc := &v.doc
	fs.StringVar(&doc.BindAddress, "bind-address", doc.BindAddress, "The node's primary `IP`, in place of the Node's.")
	fs.StringSliceVar(&doc.NodePortAddresses, "nodeport-addresses", nil, "Serve NodePorts only on addresses in these `CIDRS`, and on \"primary\", \"localhost\" or \"all\" ones.")
	fs.BoolVar(doc.IPTables.LocalhostNodePorts, "iptables-localhost-nodeports", *doc.IPTables.LocalhostNodePorts, "With the mode iptables, serve TCP NodePorts on 127.0.0.1.")
	fs.StringVar((*string)(&doc.DetectLocalMode), "detect-local-mode", string(doc.DetectLocalMode), "The `MODE` of recognising pods: ClusterCIDR, NodeCIDR, BridgeInterface or InterfaceNamePrefix.")
	fs.StringVar(&doc.ClusterCIDR, "cluster-cidr", "", "The pods' `CIDRS`, one per family, for ClusterCIDR.")
	fs.StringVar(&doc.DetectLocal.BridgeInterface, "pod-bridge-interface", "", "The `NAME` of the pods' bridge, for BridgeInterface.")
	fs.StringVar(&doc.DetectLocal.InterfaceNamePrefix, "pod-interface-name-prefix", "", "The `PREFIX` of the pods' interfaces, for InterfaceNamePrefix.")
	fs.BoolVar(&doc.IPTables.MasqueradeAll, "masquerade-all", false, "Masquerade all traffic to ClusterIPs.")
	fs.Int32Var(doc.IPTables.MasqueradeBit, "iptables-masquerade-bit", *doc.IPTables.MasqueradeBit, "The `BIT` of the packet mark that asks for masquerade.")
	fs.Var(cliflag.NewMapStringBool(&doc.FeatureGates), "feature-gates", "Feature `GATES`, such as AllowServiceExternalIPs=false.")
}

func (v *flagValues) defineConntrack(fs *pflag.FlagSet) {
	ct := &v.doc.Conntrack
	fs.Int32Var(ct.MaxPerCore, "conntrack-max-per-core", *ct.MaxPerCore, "Raise the table's limit to `N` entries per CPU; 0 leaves it.")
	fs.Int32Var(ct.Min, "conntrack-min", *ct.Min, "Raise the table's limit to at least `N` entries.")
	fs.DurationVar(&ct.TCPEstablishedTimeout.Duration, "conntrack-tcp-timeout-established", ct.TCPEstablishedTimeout.Duration, "The timeout of idle TCP connections; 0 leaves it.")
	fs.DurationVar(&ct.TCPCloseWaitTimeout.Duration, "conntrack-tcp-timeout-close-wait", ct.TCPCloseWaitTimeout.Duration, "The timeout in CLOSE_WAIT; 0 leaves it.")
	fs.BoolVar(&ct.TCPBeLiberal, "conntrack-tcp-be-liberal", false, "Do not treat out-of-window TCP packets as invalid.")
	fs.DurationVar(&ct.UDPTimeout.Duration, "conntrack-udp-timeout", 0, "The timeout of unanswered UDP flows.")
	fs.DurationVar(&ct.UDPStreamTimeout.Duration, "conntrack-udp-timeout-stream", 0, "The timeout of answered UDP flows.")
}

func (v *flagValues) defineProcess(fs *pflag.FlagSet) {
	doc := &v.doc
	client := &v.doc.ClientConnection
	fs.StringVar(&client.Kubeconfig, "kubeconfig", "", "The kubeconfig `FILE`; without one, the pod's service account.")
	fs.StringVar(&client.ContentType, "kube-api-content-type", client.ContentType, "The content `TYPE` of API requests.")
	fs.Float32Var(&client.QPS, "kube-api-qps", client.QPS, "Send at most `N` API requests a second.")
	fs.Int32Var(&client.Burst, "kube-api-burst", client.Burst, "Allow bursts of `N` API requests.")
	fs.StringVar(&doc.HealthzBindAddress, "healthz-bind-address", "", "Serve /healthz, /livez and /readyz on `IP[:PORT]`; empty is off. (default 0.0.0.0:10256)")
	fs.StringVar(&doc.MetricsBindAddress, "metrics-bind-address", "", "Serve /metrics on `IP[:PORT]`; empty is off. (default 127.0.0.1:10249)")
	fs.Uint16Var(&v.healthzPort, "healthz-port", defaultHealthzPort, "The `PORT` for a --healthz-bind-address without one.")
	fs.Uint16Var(&v.metricsPort, "metrics-port", defaultMetricsPort, "The `PORT` for a --metrics-bind-address without one.")
	fs.BoolVar(&doc.BindAddressHardFail, "bind-address-hard-fail", false, "Exit if either server cannot listen.")
	fs.BoolVar(&doc.EnableProfiling, "profiling", false, "Serve /debug/pprof beside /metrics.")
	fs.Int32Var(doc.OOMScoreAdj, "oom-score-adj", *doc.OOMScoreAdj, "The process's OOM `SCORE` adjustment.")
}

func (*flagValues) defineInert(fs *pflag.FlagSet) {
	for _, name := range []string{"log-json-split-stream", "log-text-split-stream"} {
		fs.Bool(name, false, "")
	}
	for _, name := range []string{"config-sync-period", "iptables-min-sync-period", "iptables-sync-period", "log-flush-frequency"} {
		fs.Duration(name, 0, "")
	}
	for _, name := range []string{
		"boot-id-file", "log-json-info-buffer-size", "log-text-info-buffer-size",
		"machine-id-file", "show-hidden-metrics-for-version", "vmodule",
	} {
		fs.String(name, "", "")
	}
}

// defineRetired defines the flags that kube-proxy has dropped, but that older installers and unit files still
// pass.
func (*flagValues) defineRetired(fs *pflag.FlagSet) {
	for _, name := range []string{
		"add-dir-header", "alsologtostderr", "cleanup-ipvs", "logtostderr", "one-output", "skip-headers", "skip-log-headers",
	} {
		fs.Bool(name, false, "")
	}
	for _, name := range []string{
		"conntrack-max", "log-backtrace-at", "log-dir", "log-file", "log-file-max-size",
		"proxy-port-range", "resource-container", "stderrthreshold", "udp-timeout",
	} {
		fs.String(name, "", "")
	}
}

// versionValue is a boolean flag that also accepts kube-proxy's --version=raw.
type versionValue bool

func (v *versionValue) Set(s string) error {
	on, err := strconv.ParseBool(s)
	if err != nil && s != "raw" {
		return fmt.Errorf("want true, false or raw, not %q", s)
	}
	*v = versionValue(on || s == "raw")
	return nil
}

func (v *versionValue) String() string { return strconv.FormatBool(bool(*v)) }
func (*versionValue) Type() string     { return "bool" }
