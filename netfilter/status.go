package netfilter

import (
	"crypto/sha256"
	"errors"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Status is how the kernel's rules compare with those that the node needs.
type Status uint8

const (
	// InPlace means that there is nothing to do.
	InPlace Status = iota
	// Outdated means that our tables are as Install wrote them, but the node has changed. The caller must call Update.
	Outdated
	// Damaged means that someone has changed our main tables, or that the last attempt to write a table failed. The caller must call Install.
	Damaged
	// Installing means that the rules could not be compared: an Install is running, or none has succeeded yet. The caller must ask again.
	Installing
)

func (s Status) String() string {
	return [...]string{"in place", "outdated", "damaged", "installing"}[s]
}

// installation records the outcome of one Install. It never changes once it is published.
type installation struct {
	failed   bool
	families []installedFamily // empty after a failure
}

// installedFamily is what Install wrote for one IP family.
type installedFamily struct {
	ruleset     *Ruleset
	fingerprint fingerprint
}

// Status compares the kernel's rules with the last Install, and with the node as it is now.
// It does not look at the elements of sets.
//
// Status only reads, and never waits for one of our writes, so any goroutine may call it. It answers Installing
// if no Install has succeeded yet, and if an Install ran during the call: what it read may then be half of each ruleset.
// Before it answers Outdated for a table of the legacy backend, it waits until no other program holds the xtables lock.
// That wait ends in an error after a few seconds. If the error is not nil, the Status means nothing.
func (c *Client) Status() (Status, error) {
	last := c.installed.Load()
	if last == nil {
		return Installing, nil
	}
	status, err := c.statusOf(last)
	if c.installed.Load() != last {
		return Installing, nil
	}
	return status, err
}

func (c *Client) statusOf(last *installation) (Status, error) {
	damaged, err := c.damaged(last)
	switch {
	case err != nil:
		return InPlace, err
	case damaged:
		return Damaged, nil
	}
	outdated, err := c.firewallOutdated(last)
	if err == nil && !outdated {
		outdated, err = c.nodeChanged(last, hostfirewall.LookOnly)
	}
	if err != nil || !outdated {
		return InPlace, err
	}
	return Outdated, nil
}

// Update makes the writes for which Status answered Outdated. It moves or rewrites our rules in the
// host's iptables, and installs our tables again if a fact about the node has changed.
// It does nothing while the tables are Damaged.
//
// repaired is true if a rule of ours was missing or wrong in iptables' filter table.
// Adapting to another program's new rule or policy is no repair.
// An error that no retry can mend, such as a missing xtables lock, is returned only once.
// If writing our tables fails, Status answers Damaged until an Install succeeds.
func (c *Client) Update() (repaired bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.installed.Load()
	if last == nil {
		return false, nil
	}
	if damaged, err := c.damaged(last); err != nil || damaged {
		return false, err
	}
	// The firewall comes first. Until our jump in INPUT or FORWARD has moved, our accept overrules a rule that another program has appended.
	repaired, firewallErr := c.updateFirewall(last)
	return repaired, errors.Join(firewallErr, c.reinstallIfNodeChanged())
}

// damaged reports whether a main table differs from what an Install wrote, or a failed write has removed a table of owned.go.
// It is also true after a failed Install.
func (c *Client) damaged(last *installation) (bool, error) {
	for _, want := range last.families {
		f := want.ruleset.Family
		got, err := c.fingerprint(f)
		if err != nil {
			return false, err
		}
		if got != want.fingerprint || c.owned[f].lost.Load() {
			return true, nil
		}
	}
	return last.failed, nil
}

// fingerprint is a hash of our table's chains and rules, as the kernel lists them.
// Comparing two fingerprints needs no decoder, which could overlook a difference.
type fingerprint struct {
	digest [sha256.Size]byte
	rules  int
}

func (c *Client) fingerprint(f nft.Family) (fingerprint, error) {
	table, err := c.readFixedTable(f)
	if err != nil {
		return fingerprint{}, err
	}
	result := fingerprint{rules: len(table.Rules)}
	hash := sha256.New()
	hash.Write(nft.Native32(table.Flags))
	for _, chain := range table.Chains {
		hash.Write(chain.Raw)
	}
	for _, rule := range table.Rules {
		hash.Write([]byte(rule.Chain))
		hash.Write(rule.Exprs)
	}
	hash.Sum(result.digest[:0])
	return result, nil
}
