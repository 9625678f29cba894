// Package config turns a command line and a KubeProxyConfiguration file into
// one validated [Config]. It accepts kube-proxy's flags and keeps its order of
// precedence, so that ipvs-proxy can start from kube-proxy's DaemonSet.
package config

import (
	"net/netip"
	"time"
)

// Config is the proxy's whole configuration, with defaults applied. Addresses
// are unmapped and prefixes are masked.
type Config struct {
	// NodeName is the name of this node's Node object.
	NodeName string
	// Mode says which of kube-proxy's modes the defaults below come from.
	Mode Mode
	// File is the path given to --config, if any.
	File string
	// Args and FileContent are what the configuration was parsed from.
	Args        []string
	FileContent []byte
	// Manifests is a folder that stands in for the API server, if any.
	Manifests string
	Client    Client
	// WatchNodes allows a watch on all Nodes while external IPs exist.
	WatchNodes bool
	// IgnoreExternalIPs is the feature gate AllowServiceExternalIPs=false, and
	// IgnoreNodeHints is PreferSameTrafficDistribution=false.
	IgnoreExternalIPs, IgnoreNodeHints bool

	// BindAddress overrides the node's primary address unless it is unspecified.
	BindAddress netip.Addr
	// HealthzAddress and MetricsAddress are zero when that server is off.
	HealthzAddress, MetricsAddress netip.AddrPort
	// ScrapeAddress serves /metrics alone, to the cluster's nodes and pods. It is zero when that server is off, or MetricsAddress covers it.
	ScrapeAddress netip.AddrPort
	// BindHardFail makes a failure to listen on any of these addresses fatal.
	BindHardFail bool
	// Profiling adds /debug/pprof to the metrics server.
	Profiling bool
	// ServiceMetrics adds the traffic of each Service port to the metrics.
	ServiceMetrics bool
	// OutlierDetection ejects dead endpoints of the Services whose annotation does not say otherwise.
	OutlierDetection bool
	// DirectForwarding is for the Services that ask for direct server return.
	DirectForwarding DirectForwarding
	// DirectForwardingGiven is set if that is not just the flag's default.
	DirectForwardingGiven bool

	// SyncPeriod is the time between audits of the kernel.
	SyncPeriod time.Duration
	// MinSyncPeriod is the least time between two syncs.
	MinSyncPeriod time.Duration
	// DrainTimeout bounds how long a real server drains once its pod has terminated and left its slice.
	DrainTimeout time.Duration

	// Scheduler is the IPVS scheduler of the Services that name none of their own.
	Scheduler string
	// ExcludeCIDRs hold virtual servers that are never removed as orphans.
	ExcludeCIDRs []netip.Prefix
	// StrictARP keeps the node from answering ARP for Service addresses.
	StrictARP bool
	// TCPTimeout, TCPFinTimeout and UDPTimeout are the IPVS timeouts; zero is unset.
	TCPTimeout, TCPFinTimeout, UDPTimeout time.Duration

	// MasqueradeAll masquerades all traffic to ClusterIPs.
	MasqueradeAll bool
	// MasqueradeBit is the packet mark's bit, 0 to 31, that asks for masquerade.
	MasqueradeBit uint8
	DetectLocal   DetectLocal
	// InputAcceptOutside lets outside clients reach declared Service ports through
	// an iptables INPUT policy of DROP. Pods and the node always do.
	InputAcceptOutside bool

	// NodePortCIDRs narrow NodePorts to the node's addresses in these ranges,
	// and NodePortPrimary to its primary ones. With both, an address needs only one.
	NodePortCIDRs   []netip.Prefix
	NodePortPrimary bool
	// LocalhostNodePorts also serves TCP NodePorts on 127.0.0.1, to this node alone.
	LocalhostNodePorts bool

	Conntrack   Conntrack
	OOMScoreAdj int
	Logging     Logging

	// Cleanup, InitOnly, Version and WriteConfigTo each ask for one action in
	// place of running the proxy.
	Cleanup, InitOnly, Version bool
	WriteConfigTo              string

	// Warnings describe input that was accepted but may not do what its author
	// meant. The caller logs them.
	Warnings []string
}

// Action returns the flag that asks for an action in place of running the proxy, or "".
func (c *Config) Action() string {
	switch {
	case c.Version:
		return "--version"
	case c.WriteConfigTo != "":
		return "--write-config-to"
	case c.Cleanup:
		return "--cleanup"
	case c.InitOnly:
		return "--init-only"
	}
	return ""
}

// Client says how to reach the API server.
type Client struct {
	// Kubeconfig and Master are both empty for the pod's own service account.
	Kubeconfig, Master              string
	ContentType, AcceptContentTypes string
	QPS                             float32
	Burst                           int
}

// DetectLocalMode is a way to tell traffic from pods apart from other traffic.
type DetectLocalMode string

// The values of detectLocalMode.
const (
	// ClusterCIDR matches the source against [DetectLocal.ClusterCIDRs].
	ClusterCIDR DetectLocalMode = "ClusterCIDR"
	// NodeCIDR matches the source against the Node's pod CIDRs.
	NodeCIDR DetectLocalMode = "NodeCIDR"
	// BridgeInterface matches the incoming interface's name.
	BridgeInterface DetectLocalMode = "BridgeInterface"
	// InterfaceNamePrefix matches the start of the incoming interface's name.
	InterfaceNamePrefix DetectLocalMode = "InterfaceNamePrefix"
)

// DetectLocal says how to recognise traffic from pods.
type DetectLocal struct {
	Mode DetectLocalMode
	// ClusterCIDRs holds at most one range per family. It is empty in other
	// modes than ClusterCIDR, and may be empty in that one.
	ClusterCIDRs []netip.Prefix
	// Interface is the name or the prefix in the two modes that match one.
	Interface string
}

// Conntrack holds the connection tracker's settings. A zero value leaves the
// kernel's setting alone.
type Conntrack struct {
	// The table holds at least MaxPerCore entries per CPU, and at least Min
	// unless MaxPerCore is zero.
	MaxPerCore, Min                              int
	TCPEstablished, TCPCloseWait, UDP, UDPStream time.Duration
	TCPBeLiberal                                 bool
}

// Logging selects the log's detail and format.
type Logging struct {
	Verbosity int
	JSON      bool
}

// DirectForwarding is the tunnel that carries packets to a direct Service's endpoints.
type DirectForwarding string

// Its values.
const (
	DirectIPIP DirectForwarding = "ipip"
	DirectGUE  DirectForwarding = "gue"
	DirectOff  DirectForwarding = "off"
)
