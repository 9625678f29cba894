package netfilter

import (
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Leftovers returns the modes of kube-proxy whose rules are in nftables.
func (c *Client) Leftovers() (kubeproxy.Mode, error) { return kubeproxy.Modes(c.kernel) }

// IPVSModeWritten reports whether kube-proxy's IPVS mode has its rules in nftables, in the family of addr.
func (c *Client) IPVSModeWritten(addr netip.Addr) (bool, error) {
	return kubeproxy.IPVSModeWritten(c.kernel, addr)
}

// RemoveLeftovers removes kube-proxy's rules from both backends, except those that a mode in keep makes.
// It then installs our rules again if the node has changed. That ends the pinning of flows (pin.go),
// unless DNAT rules are left that would translate a Service's traffic.
func (c *Client) RemoveLeftovers(keep kubeproxy.Mode) error {
	keepsTable := func(f nft.Family) (bool, error) { return felixUsesNFTables(c.kernel, f) }
	if err := kubeproxy.RemoveRules(c.kernel, keep, keepsTable); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reinstallIfNodeChanged()
}

// felixUsesNFTables reports whether Calico's Felix runs its nftables dataplane. kube-proxy's table must then be emptied, not deleted.
//
// Felix chooses that dataplane while kube-proxy's table has a chain. Without a chain there, Felix restarts and moves
// to iptables. It then writes its new rules and deletes the old ones side by side, in no order, so for
// a moment the node has both or neither. The emptied table does not outlive a reboot.
func felixUsesNFTables(kernel *nft.Client, f nft.Family) (bool, error) {
	return kernel.HasChain(f, nft.ChainID{Table: "calico", Name: "filter-cali-INPUT"})
}
