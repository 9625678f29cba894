package netfilter

import (
	"errors"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// This file connects our table to package hostfirewall. acceptmark.go has the rules that decide which packets our accepts take.

// errPolicyChanged stops hostfirewall's Ensure when our table was built for another Policy.
var errPolicyChanged = errors.New("the firewall's policy has changed")

// updateFirewall brings our accepts in order, and installs the rules again if a policy of iptables has changed.
// repaired is as for Update. The caller holds c.mu.
func (c *Client) updateFirewall(last *installation) (repaired bool, err error) {
	var lasting []error
	for _, installed := range last.families {
		r := installed.ruleset
		outcome, err := c.firewall.Ensure(r.Family, func(policy hostfirewall.Policy) error {
			if policy != r.firewall {
				return errPolicyChanged
			}
			return nil
		})
		switch {
		case errors.Is(err, errPolicyChanged):
			return repaired, c.install(r.config)
		case err != nil:
			return false, err
		}
		repaired = repaired || outcome.Repaired
		lasting = append(lasting, outcome.Lasting...)
	}
	if repaired {
		return true, nil // an error would hide the repair, so the next Update returns it
	}
	return false, c.reportOnce(lasting)
}

// firewallOutdated reports whether updateFirewall would write anything, or has news of a lasting error.
func (c *Client) firewallOutdated(last *installation) (bool, error) {
	var lasting []error
	for _, installed := range last.families {
		found, err := c.firewall.Inspect(installed.ruleset.Family)
		if err != nil {
			return false, err
		}
		if found.NeedsLock {
			// Wait here until the lock is free. Update runs on the proxier's loop, where the same wait would hold up all Services.
			return true, legacy.WithLock(func() error { return nil })
		}
		if found.Outdated || found.Policy != installed.ruleset.firewall {
			return true, nil
		}
		lasting = append(lasting, found.Lasting...)
	}
	return !slices.Equal(textsOf(lasting), *c.reported.Load()), nil
}

// reportOnce returns those of the lasting errors that the previous call did not have.
// No retry mends such an error, and the proxy would otherwise retry and log it every second.
func (c *Client) reportOnce(lasting []error) error {
	now := textsOf(lasting)
	before := *c.reported.Swap(&now)
	return errors.Join(slices.DeleteFunc(lasting, func(err error) bool { return slices.Contains(before, err.Error()) })...)
}

func textsOf(errs []error) []string {
	var texts []string
	for _, err := range errs {
		texts = append(texts, err.Error())
	}
	return texts
}

// InputChains returns iptables' INPUT chain in nftables, for each family.
func (c *Client) InputChains() ([]hostfirewall.Builtin, error) {
	var chains []hostfirewall.Builtin
	for _, f := range nft.Families(true) {
		input, err := hostfirewall.ReadInput(c.kernel, f)
		if err != nil {
			return nil, err
		}
		chains = append(chains, input)
	}
	return chains, nil
}

// ClosedInputChains names the neighbours' nftables chains that shut requests to Services out. See hostfirewall.ClosedInputChains.
func (c *Client) ClosedInputChains() ([]string, error) {
	return hostfirewall.ClosedInputChains(c.kernel)
}
