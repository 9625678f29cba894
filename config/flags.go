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
	{"Flags of kube-proxy that are accepted and ignored", noEffect, (*flagValues).defineInert},
	{"Former flags of kube-proxy that are accepted and ignored", noEffect, (*flagValues).defineRetired},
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
	fs.StringVar(&v.cfg.Manifests, "manifests", "", "Read Services, EndpointSlices and Nodes from the files in `DIR` instead of an API server.")
	fs.DurationVar(&v.cfg.DrainTimeout, "drain-timeout", defaultDrainTimeout, "How long a terminating pod keeps its open connections after it is removed from its EndpointSlice.")
	fs.BoolVar(&v.cfg.WatchNodes, "watch-nodes", true, "Watch all Nodes when a feature needs them: external or load-balancer IPs, the node-selector annotation, outlier detection or --metrics-scrape-address.")
	fs.StringVar(&v.scrapeAddress, "metrics-scrape-address", "", "Also serve /metrics on `IP[:PORT]`. Only the cluster's nodes and pods may use this address. The default port is 10249.")
	fs.BoolVar(&v.cfg.ServiceMetrics, "service-metrics", false, "Export the connections, packets and bytes of each Service port.")
	fs.BoolVar(&v.cfg.OutlierDetection, "outlier-detection", false, "Stop sending new connections to endpoints that do not answer. A Service's annotation overrides this flag.")
	fs.StringVar((*string)(&v.cfg.DirectForwarding), "direct-forwarding", string(DirectIPIP), "The `TUNNEL` for Services that ask for direct server return: ipip or gue. The value off disables direct server return.")
	fs.BoolVar(&v.cfg.InputAcceptOutside, "input-accept-outside", false, "Let outside clients reach Service ports on a node whose iptables INPUT policy is DROP. (default true, unless the mode is ipvs)")
}

func (v *flagValues) defineGeneral(fs *pflag.FlagSet) {
	fs.StringVar(&v.cfg.File, "config", "", "Read a KubeProxyConfiguration from `FILE`.")
	fs.StringVar(&v.hostname, "hostname-override", "", "The `NAME` of this node's Node object, if it differs from the host name.")
	fs.StringVar(&v.cfg.Client.Master, "master", "", "The `URL` of the API server. It overrides the URL in the kubeconfig.")
	fs.BoolVar(&v.cfg.Cleanup, "cleanup", false, "Remove what the proxy wrote to the kernel, and exit.")
	fs.BoolVar(&v.cfg.InitOnly, "init-only", false, "Load the kernel modules, set the sysctls, create the device kube-ipvs0, and exit. Use it in a privileged init container.")
	fs.StringVar(&v.cfg.WriteConfigTo, "write-config-to", "", "Write the effective configuration to `FILE`, and exit.")
	fs.StringVar(&v.logFormat, "logging-format", formatText, "The log `FORMAT`: text or json.")
	fs.Uint32VarP(&v.verbosity, "v", "v", 0, "The log `LEVEL`. Level 2 or higher adds debug messages.")
	fs.VarPF((*versionValue)(&v.cfg.Version), "version", "", "Print the version and exit.").NoOptDefVal = "true"
	fs.BoolVarP(&v.help, "help", "h", false, "Print this help and exit.")
}

func (v *flagValues) defineIPVS(fs *pflag.FlagSet) {
	ipvs := &v.doc.IPVS
	fs.StringVar((*string)(&v.doc.Mode), "proxy-mode", "", "Use the defaults that kube-proxy has in this `MODE`: ipvs, iptables or nftables. Empty means iptables. The proxy uses IPVS in every mode.")
	fs.StringVar(&ipvs.Scheduler, "ipvs-scheduler", ipvs.Scheduler, "The `NAME` of the scheduler that picks an endpoint for each new connection, such as rr, lc or mh.")
	fs.DurationVar(&ipvs.SyncPeriod.Duration, "ipvs-sync-period", ipvs.SyncPeriod.Duration, "How often to compare the kernel with the wanted state, and repair differences.")
	fs.DurationVar(&ipvs.MinSyncPeriod.Duration, "ipvs-min-sync-period", 0, "The minimum time between two updates of the kernel.")
	fs.StringSliceVar(&ipvs.ExcludeCIDRs, "ipvs-exclude-cidrs", nil, "Never delete other programs' virtual servers in these `CIDRS`.")
	fs.BoolVar(&ipvs.StrictARP, "ipvs-strict-arp", false, "Do not answer ARP for Service addresses. MetalLB needs this flag in the mode ipvs.")
	fs.DurationVar(&ipvs.TCPTimeout.Duration, "ipvs-tcp-timeout", 0, "The timeout of idle TCP connections. 0 keeps the kernel's value, but raises the kernel's default of 900s to 7500s.")
	fs.DurationVar(&ipvs.TCPFinTimeout.Duration, "ipvs-tcpfin-timeout", 0, "The timeout of TCP connections after a FIN. 0 keeps the kernel's value.")
	fs.DurationVar(&ipvs.UDPTimeout.Duration, "ipvs-udp-timeout", 0, "The timeout of idle UDP flows. 0 keeps the kernel's value.")
}

func (v *flagValues) defineTraffic(fs *pflag.FlagSet) {
	doc := &v.doc
	fs.StringVar(&doc.BindAddress, "bind-address", doc.BindAddress, "The node's primary `IP`. By default, it is read from the Node object.")
	fs.StringSliceVar(&doc.NodePortAddresses, "nodeport-addresses", nil, "Serve NodePorts only on the node's addresses in these `CIDRS`. The list may also contain the words primary, localhost and all.")
	fs.BoolVar(doc.IPTables.LocalhostNodePorts, "iptables-localhost-nodeports", *doc.IPTables.LocalhostNodePorts, "Serve TCP NodePorts on 127.0.0.1. It applies only in the mode iptables.")
	fs.StringVar((*string)(&doc.DetectLocalMode), "detect-local-mode", string(doc.DetectLocalMode), "How to recognise traffic from pods. `MODE` is ClusterCIDR, NodeCIDR, BridgeInterface or InterfaceNamePrefix.")
	fs.StringVar(&doc.ClusterCIDR, "cluster-cidr", "", "The `CIDRS` of the pods, at most one for each IP family. Used with --detect-local-mode=ClusterCIDR.")
	fs.StringVar(&doc.DetectLocal.BridgeInterface, "pod-bridge-interface", "", "The `NAME` of the pods' bridge. Required with --detect-local-mode=BridgeInterface.")
	fs.StringVar(&doc.DetectLocal.InterfaceNamePrefix, "pod-interface-name-prefix", "", "The `PREFIX` of the pods' interface names. Required with --detect-local-mode=InterfaceNamePrefix.")
	fs.BoolVar(&doc.IPTables.MasqueradeAll, "masquerade-all", false, "Masquerade all traffic to ClusterIPs.")
	fs.Int32Var(doc.IPTables.MasqueradeBit, "iptables-masquerade-bit", *doc.IPTables.MasqueradeBit, "The `BIT` of the packet mark that marks a packet for masquerade.")
	fs.Var(cliflag.NewMapStringBool(&doc.FeatureGates), "feature-gates", "Feature `GATES`, such as AllowServiceExternalIPs=false.")
}

func (v *flagValues) defineConntrack(fs *pflag.FlagSet) {
	ct := &v.doc.Conntrack
	fs.Int32Var(ct.MaxPerCore, "conntrack-max-per-core", *ct.MaxPerCore, "Raise the size of the conntrack table to `N` entries per CPU. 0 keeps the current size.")
	fs.Int32Var(ct.Min, "conntrack-min", *ct.Min, "Raise the size of the conntrack table to at least `N` entries.")
	fs.DurationVar(&ct.TCPEstablishedTimeout.Duration, "conntrack-tcp-timeout-established", ct.TCPEstablishedTimeout.Duration, "The timeout of idle TCP connections. 0 keeps the kernel's value.")
	fs.DurationVar(&ct.TCPCloseWaitTimeout.Duration, "conntrack-tcp-timeout-close-wait", ct.TCPCloseWaitTimeout.Duration, "The timeout of TCP connections in the state CLOSE_WAIT. 0 keeps the kernel's value.")
	fs.BoolVar(&ct.TCPBeLiberal, "conntrack-tcp-be-liberal", false, "Do not treat out-of-window TCP packets as invalid.")
	fs.DurationVar(&ct.UDPTimeout.Duration, "conntrack-udp-timeout", 0, "The timeout of UDP flows that got no reply. 0 keeps the kernel's value.")
	fs.DurationVar(&ct.UDPStreamTimeout.Duration, "conntrack-udp-timeout-stream", 0, "The timeout of UDP flows that got a reply. 0 keeps the kernel's value.")
}

func (v *flagValues) defineProcess(fs *pflag.FlagSet) {
	doc := &v.doc
	client := &v.doc.ClientConnection
	fs.StringVar(&client.Kubeconfig, "kubeconfig", "", "The kubeconfig `FILE`. By default, the proxy uses its pod's service account.")
	fs.StringVar(&client.ContentType, "kube-api-content-type", client.ContentType, "The content `TYPE` of API requests.")
	fs.Float32Var(&client.QPS, "kube-api-qps", client.QPS, "Send at most `N` API requests a second.")
	fs.Int32Var(&client.Burst, "kube-api-burst", client.Burst, "Allow bursts of `N` API requests.")
	fs.StringVar(&doc.HealthzBindAddress, "healthz-bind-address", "", "Serve /healthz, /livez and /readyz on `IP[:PORT]`. An empty value turns the server off. (default 0.0.0.0:10256)")
	fs.StringVar(&doc.MetricsBindAddress, "metrics-bind-address", "", "Serve /metrics on `IP[:PORT]`. An empty value turns the server off. (default 127.0.0.1:10249)")
	fs.Uint16Var(&v.healthzPort, "healthz-port", defaultHealthzPort, "The `PORT` to use if --healthz-bind-address has no port.")
	fs.Uint16Var(&v.metricsPort, "metrics-port", defaultMetricsPort, "The `PORT` to use if --metrics-bind-address has no port.")
	fs.BoolVar(&doc.BindAddressHardFail, "bind-address-hard-fail", false, "Exit if the health server or the metrics server cannot listen.")
	fs.BoolVar(&doc.EnableProfiling, "profiling", false, "Serve /debug/pprof on the metrics server.")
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
