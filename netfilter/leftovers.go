package netfilter

import (
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// Leftovers returns the modes of kube-proxy whose rules are in nftables.
func (c *Client) Leftovers() (kubeproxy.Mode, error) { return kubeproxy.Modes(c.kernel) }

// IPVSModeWritten reports whether kube-proxy's IPVS mode has its rules in nftables, in the family of addr.
func (c *Client) IPVSModeWritten(addr netip.Addr) (bool, error) {
	return kubeproxy.IPVSModeWritten(c.kernel, addr)
}
