package netfilter

import (
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// This file connects the three features' rules to Config and Client, for callers that do not list Extensions themselves.

// extensions returns the Extensions that the features' fields stand for, and then those in c.Extensions.
func (c Config) extensions() []Extension {
	features := []Extension{
		TakeoverRules{Yield: c.Yield},
		ejectedSets{},
		DirectRules{IPv4: c.Tunnel4, IPv6: c.Tunnel6},
	}
	if c.NoteUnanswered {
		features = append(features, OutlierRules{})
	}
	return append(features, c.Extensions...)
}

// removeFeatureTables removes the tables that features keep beside the main table.
func (c *Client) removeFeatureTables() error { return c.Listen(nil) }

// CheckTunnel calls CheckDirectRules.
func (c *Client) CheckTunnel(isIPv6 bool) error { return CheckDirectRules(c, nft.FamilyFor(isIPv6)) }

// TunnelUse calls ReadTunnelUse.
func (c *Client) TunnelUse(isIPv6 bool) (TunnelUse, error) {
	return ReadTunnelUse(c.kernel, nft.FamilyFor(isIPv6))
}

// CheckOutlierDetection calls CheckOutlierRules.
func (c *Client) CheckOutlierDetection() error { return CheckOutlierRules(c) }

// Unanswered calls ReadUnanswered.
func (c *Client) Unanswered() ([]Unanswered, error) { return ReadUnanswered(c.kernel) }

// Listen calls ListenToSuspects.
func (c *Client) Listen(suspects []netip.Addr) error { return ListenToSuspects(c.kernel, suspects) }

// Answering calls ReadAnswering.
func (c *Client) Answering() (map[netip.Addr]time.Duration, error) { return ReadAnswering(c.kernel) }

// TookOver calls TookOver.
func (c *Client) TookOver() (bool, error) { return TookOver(c) }

// FelixRules calls ReadFelixRules.
func (c *Client) FelixRules() (FelixRules, error) { return ReadFelixRules(c.kernel) }

// RemoveLeftovers calls RemoveKubeProxyRules.
func (c *Client) RemoveLeftovers(keep kubeproxy.Mode) error { return RemoveKubeProxyRules(c, keep) }
