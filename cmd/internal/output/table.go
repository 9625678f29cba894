package output

import (
	"net/netip"
	"time"
)

// Table is what ipvsctl-dump prints without a mode flag: what one node's kernel holds.
type Table struct {
	Node string    `json:"node"`
	View Freshness `json:"view"`
	// NamesMissing says why the cluster could not be read, and ViewMissing says why a running proxy did not answer.
	NamesMissing   string          `json:"namesMissing,omitempty"`
	ViewMissing    string          `json:"viewMissing,omitempty"`
	VirtualServers []VirtualServer `json:"virtualServers"`
	// Addresses are the addresses on kube-ipvs0.
	Addresses []netip.Addr `json:"addresses"`
	Sets      []Set        `json:"sets"`
}

// VirtualServer is an IPVS virtual server.
type VirtualServer struct {
	Protocol string     `json:"protocol,omitempty"`
	Address  netip.Addr `json:"address"`
	Port     uint16     `json:"port"`
	Fwmark   uint32     `json:"fwmark,omitempty"`
	// Kind is ClusterIP, NodePort, LoadBalancer, ExternalIP or pool. If Service is nil, it is pool, orphan, foreign or unknown.
	Kind            string   `json:"kind"`
	Service         *Service `json:"service,omitempty"`
	Scheduler       string   `json:"scheduler"`
	SchedulerFlags  []string `json:"schedulerFlags"`
	AffinitySeconds uint32   `json:"affinitySeconds"`
	Traffic
	RealServers []RealServer `json:"realServers"`
	Ejected     []Ejected    `json:"ejected,omitempty"`

	// PortRanges holds all ports of a virtual server that stands for port ranges. Port is the lowest of them.
	PortRanges []string `json:"portRanges,omitempty"`
	// Pools has the Fwmark of each pool that gets the new connections in place of this virtual server.
	Pools []uint32 `json:"pools,omitempty"`
	// Pool is set if this is a pool, and its Service is known.
	Pool *Pool `json:"pool,omitempty"`
}

// Pool describes a virtual server that matches a packet's mark, and has the real servers for port ranges or for one share.
type Pool struct {
	// Group is the selector of the weight rule whose endpoints the pool has. It is empty for the endpoints without a percentage.
	Group string `json:"group,omitempty"`
	// Share is the fraction, from 0 to 1, that the pool gets of the new connections to the virtual servers in Serves.
	Share float64 `json:"share"`
	// Serves names virtual servers, as in "TCP 10.96.0.10:80". The pools that divide their connections have the same list.
	Serves []string `json:"serves"`
	// Retired is set if the pool only waits for its connections to end.
	Retired bool `json:"retired,omitempty"`
}

// Service names the Service and the port that want a virtual server.
type Service struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	PortName  string `json:"portName"`

	LastFailedWrite *FailedWrite `json:"lastFailedWrite,omitempty"`
}

// FailedWrite is the latest write for a Service that the kernel refused.
type FailedWrite struct {
	Time  time.Time `json:"time"`
	Error string    `json:"error"`
	// Pending is set while the proxy is still trying.
	Pending bool `json:"pending"`
}

// RealServer is an IPVS real server. Pod is the pod's name, in the namespace of the Service.
type RealServer struct {
	Address netip.Addr `json:"address"`
	Port    uint16     `json:"port"`
	Pod     string     `json:"pod,omitempty"`
	Node    string     `json:"node,omitempty"`
	// State is ready, warming, terminating, draining, ejected or orphan.
	State  string `json:"state"`
	Weight uint32 `json:"weight"`
	// AskedShare is the fraction, from 0 to 1, of the virtual server's new connections that the Service asks this node
	// to send to the real server, once slow start is over. It is nil if no Service is known to want the virtual server.
	// In a pool, it is a fraction of the new connections to the virtual servers in Pool.Serves.
	AskedShare *float64 `json:"askedShare,omitempty"`
	Active     uint32   `json:"active"`
	Inactive   uint32   `json:"inactive"`
	Past
	Traffic
}

// Ejected is an endpoint that outlier detection has ejected. Its real server may be gone from the kernel.
type Ejected struct {
	Address netip.Addr `json:"address"`
	Port    uint16     `json:"port"`
	Pod     string     `json:"pod,omitempty"`
	Node    string     `json:"node,omitempty"`
	Past
}

// Past tells why an endpoint warms up, drains or is ejected, and for which period.
type Past struct {
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	Until  time.Time `json:"until,omitzero"`
}

// Traffic holds IPVS's totals, and its estimates for one second.
type Traffic struct {
	Counters Figures `json:"counters"`
	Rates    Figures `json:"rates"`
}

// Figures are what IPVS counts. "In" is from the client, and "Out" is to the client.
type Figures struct {
	Connections uint64 `json:"connections"`
	PacketsIn   uint64 `json:"packetsIn"`
	PacketsOut  uint64 `json:"packetsOut"`
	BytesIn     uint64 `json:"bytesIn"`
	BytesOut    uint64 `json:"bytesOut"`
}

// Set is an ipset, or a set of our nftables table.
type Set struct {
	Name    string   `json:"name"`
	Type    string   `json:"type"`
	Entries []string `json:"entries"`
}
