// Package config turns a command line and a KubeProxyConfiguration file into
// one validated [Config]. It accepts kube-proxy's flags and keeps its order of
// precedence, so that ipvs-proxy can start from kube-proxy's DaemonSet.
package config

import (
	"net/netip"
	"time"
)

// Config is the proxy's whole configuration. [Parse] builds it from the command line and the file given to
// --config.
//
// In a Config from Parse, the precedence between flags and file is settled, the defaults are applied, and
// every value is valid. Other packages therefore need no checks of their own. Addresses are unmapped, and
// prefixes have their host bits cleared. The one exception is --version, for which only Version is set.
type Config struct {
	// NodeName is the name of this node's Node object.
	NodeName string
	// Mode is the kube-proxy mode whose defaults apply to the other fields.
	Mode Mode
	// File is the path given to --config, if any.
	File string
	// Args and FileContent are what the configuration was parsed from.
	Args        []string
	FileContent []byte
	// Manifests is the folder to read instead of the API server. It is empty if the API server is used.
	Manifests string
	Client    Client
	// WatchNodes allows a watch on all Nodes while the proxy needs the other nodes' addresses.
	WatchNodes bool
	// IgnoreExternalIPs is the feature gate AllowServiceExternalIPs=false, and
	// IgnoreNodeHints is PreferSameTrafficDistribution=false.
	IgnoreExternalIPs, IgnoreNodeHints bool

	// BindAddress overrides the node's primary address unless it is unspecified.
	BindAddress netip.Addr
	// HealthzAddress and MetricsAddress are zero when that server is off.
	HealthzAddress, MetricsAddress netip.AddrPort
	// ScrapeAddress is where a second metrics server offers only /metrics, and only to the cluster's nodes and pods.
	// It is zero when that server is off, or when MetricsAddress already includes the address.
	ScrapeAddress netip.AddrPort
	// BindHardFail makes a failure to listen on HealthzAddress, MetricsAddress or ScrapeAddress fatal.
	BindHardFail bool
	// Profiling adds /debug/pprof to the metrics server.
	Profiling bool
	// ServiceMetrics adds the traffic of each Service port to the metrics.
	ServiceMetrics bool
	// OutlierDetection stops new connections to endpoints that do not answer, for all Services. A Service's annotation
	// overrides this field.
	OutlierDetection bool
	// DirectForwarding selects the tunnel for the Services that ask for direct server return.
	DirectForwarding DirectForwarding
	// DirectForwardingGiven is set if the command line has --direct-forwarding.
	DirectForwardingGiven bool

	// SyncPeriod is the time between audits. An audit compares the kernel's state with what the proxy wrote.
	SyncPeriod time.Duration
	// MinSyncPeriod is the least time between two syncs.
	MinSyncPeriod time.Duration
	// DrainTimeout limits how long a real server stays at weight 0 for its open connections, after its pod has
	// terminated and is gone from the EndpointSlice. A Service's drain-timeout annotation overrides this field.
	DrainTimeout time.Duration

	// Scheduler is the IPVS scheduler for the Services that have no scheduler annotation.
	Scheduler string
	// ExcludeCIDRs are the address ranges in which a virtual server is never deleted for having no Service.
	ExcludeCIDRs []netip.Prefix
	// StrictARP keeps the node from answering ARP for Service addresses.
	StrictARP bool
	// TCPTimeout, TCPFinTimeout and UDPTimeout are the IPVS timeouts. Zero keeps the kernel's value, except that
	// the proxy raises the kernel's default TCP timeout of 900 s to 7,500 s.
	TCPTimeout, TCPFinTimeout, UDPTimeout time.Duration

	// MasqueradeAll masquerades all traffic to ClusterIPs.
	MasqueradeAll bool
	// MasqueradeBit is the packet mark's bit, 0 to 31, that asks for masquerade.
	MasqueradeBit uint8
	DetectLocal   DetectLocal
	// InputAcceptOutside lets outside clients reach declared Service ports when iptables' INPUT chain has the
	// policy DROP. Pods and the node itself can always reach those ports.
	InputAcceptOutside bool

	// NodePortCIDRs limits NodePorts to the node's addresses in these ranges. NodePortPrimary limits NodePorts to the
	// node's primary addresses. If both are set, an address that meets either condition serves NodePorts. Without
	// NodePortPrimary, an IP family that has no range serves NodePorts on all its addresses.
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
	// ClusterCIDRs holds at most one range per IP family. It is set only in the mode ClusterCIDR, and may be
	// empty even then.
	ClusterCIDRs []netip.Prefix
	// Interface is the interface's name in the mode BridgeInterface, and the prefix of the name in the mode
	// InterfaceNamePrefix.
	Interface string
}

// Conntrack holds the connection tracker's settings. A zero value leaves the
// kernel's setting alone.
type Conntrack struct {
	// The conntrack table gets room for at least MaxPerCore entries per CPU, and for at least Min entries in
	// total. If MaxPerCore is zero, Min is ignored too.
	MaxPerCore, Min                              int
	TCPEstablished, TCPCloseWait, UDP, UDPStream time.Duration
	TCPBeLiberal                                 bool
}

// Logging selects the log's detail and format.
type Logging struct {
	Verbosity int
	JSON      bool
}

// DirectForwarding is the tunnel that carries packets to the endpoints of a Service that uses direct server return.
type DirectForwarding string

// The values of --direct-forwarding.
const (
	DirectIPIP DirectForwarding = "ipip"
	DirectGUE  DirectForwarding = "gue"
	DirectOff  DirectForwarding = "off"
)
