package netfilter

import "fmt"

// InputDrops reports whether iptables has an INPUT chain in nftables, in either family, whose policy is DROP.
func (c *Client) InputDrops() (bool, error) {
	for _, f := range families(true) {
		input, err := c.readBuiltin(f, builtinInput)
		if err != nil {
			return false, fmt.Errorf("read nftables family %s: %w", f, err)
		}
		if input.drops {
			return true, nil
		}
	}
	return false, nil
}
