package output

import (
	"net/netip"
	"time"
)

// Connection is one connection that IPVS balances. ipvsctl-dump --connections prints one on each line.
type Connection struct {
	Protocol      string         `json:"protocol"`
	Client        netip.AddrPort `json:"client"`
	VirtualServer netip.AddrPort `json:"virtualServer"`
	Service       *Service       `json:"service,omitempty"`
	RealServer    netip.AddrPort `json:"realServer"`
	// Pod is the real server's pod.
	Pod       string    `json:"pod,omitempty"`
	State     string    `json:"state"`
	Since     time.Time `json:"since,omitzero"`
	ExpiresIn int       `json:"expiresInSeconds"`
	View      Freshness `json:"view"`
}
