package netfilter

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// bypassLimit is the time after which the kernel ends a bypass by itself.
const bypassLimit = 3 * time.Second

// Bypass keeps new flows away from the virtual server key, until EndBypass or for at most bypassLimit.
// If the endpoint to is valid, a DNAT sends the flows straight there, and they stay. Source ranges and masquerading apply as usual.
// That works only for UDP. If to is not valid, the flows are dropped.
func (c *Client) Bypass(key ipvs.Key, to netip.AddrPort) error {
	// An element that is added again would keep its old expiry.
	if err := c.EndBypass(key); err != nil {
		return err
	}
	if !to.IsValid() {
		return c.Add([]Element{{Set: paused, Key: key}})[0]
	}
	// A flow gets one DNAT only. So each Service address that a DNAT would send (steer) to key needs an element of its own.
	steered, err := c.steeredTo(key)
	if err != nil {
		return err
	}
	elements := []Element{{Set: bypassTo, Key: key, Target: to}}
	for from := range steered {
		elements = append(elements, Element{Set: steerBypassTo, Key: from, Target: to})
	}
	return cmp.Or(c.Add(elements)...)
}

// EndBypass gives new flows to the virtual server again.
func (c *Client) EndBypass(key ipvs.Key) error {
	found, err := c.elementsOf(nft.FamilyOf(key.Addr.Addr()), expiringSets...)
	var steered map[ipvs.Key]bool
	if slices.ContainsFunc(found, func(e Element) bool { return e.Set == steerBypassTo }) {
		steered, err = c.steeredTo(key)
	}
	if err != nil {
		return err
	}
	return cmp.Or(c.Remove(slices.DeleteFunc(found, func(e Element) bool {
		if e.Set == steerBypassTo {
			return !steered[e.Key]
		}
		return e.Key != key
	}))...)
}

// steeredTo returns the Service addresses and ports for which the map SteerTo sends pods and this node to key.
func (c *Client) steeredTo(key ipvs.Key) (map[ipvs.Key]bool, error) {
	elements, err := c.elementsOf(nft.FamilyOf(key.Addr.Addr()), SteerTo)
	keys := map[ipvs.Key]bool{}
	for _, e := range elements {
		if e.Target == key.Addr && e.Key.Protocol == key.Protocol {
			keys[e.Key] = true
		}
	}
	return keys, err
}
