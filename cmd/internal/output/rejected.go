package output

import (
	"net/netip"
	"time"
)

// Rejections is what ipvsctl-dump --rejected prints: the packets that one node has refused or dropped lately.
type Rejections struct {
	View Freshness `json:"view"`
	// Rejections is sorted by time, the newest first.
	Rejections []Rejection `json:"rejections"`
	// Full is set if the kernel's list of clients is full. Some clients are then missing, but the metrics still count their packets.
	Full bool `json:"full,omitempty"`
}

// Rejection counts the packets that one client has sent to one frontend, and that were refused or dropped for one reason.
type Rejection struct {
	Client netip.Addr `json:"client"`
	// ClientPod is NAMESPACE/NAME. It is empty unless an EndpointSlice lists the client.
	ClientPod string `json:"clientPod,omitempty"`

	Protocol string         `json:"protocol"`
	Frontend netip.AddrPort `json:"frontend"`
	// PortRanges is set if the packets went to any port of these ranges. Frontend then has the lowest port.
	PortRanges []string `json:"portRanges,omitempty"`
	// Namespace and Name are the frontend's Service. They are empty if no Service has the frontend.
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`

	// Reason is a value of the label "reason" of ipvs_proxy_rejected_packets_total.
	Reason  string `json:"reason"`
	Packets uint64 `json:"packets"`
	// Last is the time of the newest packet.
	Last time.Time `json:"last"`
}
