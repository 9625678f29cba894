package netfilter

import (
	"errors"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// This file connects our table to package hostfirewall. "Our accepts" are hostfirewall.AcceptChain and the jumps to it, in iptables'
// filter table. They accept the packets that the rules of acceptmark.go have marked.
// A lasting error is an error that no retry can mend, such as a missing xtables lock.

// errPolicyChanged stops hostfirewall's Ensure when our table was built for another Policy.
var errPolicyChanged = errors.New("the firewall's policy has changed")

// updateFirewall writes or moves our accepts where needed, and installs the rules again if the hostfirewall.Policy has changed.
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
		return true, nil // an error would hide the repair, so the next Update returns the lasting errors
	}
	return false, c.reportOnce(lasting)
}

// firewallOutdated reports whether updateFirewall would change anything, or the lasting errors differ from those last reported.
func (c *Client) firewallOutdated(last *installation) (bool, error) {
	var lasting []error
	for _, installed := range last.families {
		found, err := c.firewall.Inspect(installed.ruleset.Family)
		if err != nil {
			return false, err
		}
		if found.NeedsLock {
			// Wait here, for a few seconds at most, until the xtables lock is free.
			// Update runs on the proxier's loop, where the same wait would hold up all Services.
			return true, legacy.WithLock(func() error { return nil })
		}
		if found.Outdated || found.Policy != installed.ruleset.firewall {
			return true, nil
		}
		lasting = append(lasting, found.Lasting...)
	}
	return !slices.Equal(textsOf(lasting), *c.reported.Load()), nil
}

// reportOnce returns the lasting errors that the previous call did not have. The proxy would otherwise retry and log each every second.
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

// ClosedInputChains names other programs' input chains that drop all they do not accept. See hostfirewall.ClosedInputChains.
func (c *Client) ClosedInputChains() ([]string, error) {
	return hostfirewall.ClosedInputChains(c.kernel)
}
