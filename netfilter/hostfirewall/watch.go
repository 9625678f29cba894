package hostfirewall

import (
	"reflect"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// This file tells which changes to the host's iptables may call for a write of ours. "Our accepts" are AcceptChain and the jumps to it.

// ConcernsTable reports whether the creation or deletion of an nftables table matters to our accepts.
func ConcernsTable(name string) bool { return name == filterName }

// ConcernsChain reports whether a change to an nftables chain, or to one of its rules, matters to our accepts.
func ConcernsChain(id nft.ChainID) bool {
	return slices.Contains(builtinChainIDs, id) || slices.Contains(ourChainIDs, id)
}

// ConcernsRule reports whether a rule in any nftables chain matches every local address, as a hostPort rule does.
// It is also true for our rule that exempts Services from hostPort rules.
func ConcernsRule(listed nft.ListedRule) bool {
	return matchesLocalAddresses(listed) || isExemption(listed)
}

// LegacyPoller notices changes in the legacy backend, which sends no notifications. It watches
// INPUT, FORWARD and our chain in the filter tables, and the size of the nat tables. The zero value is ready.
type LegacyPoller struct{ v4, v6 polled }

// polled is what the last poll saw of one family's tables.
type polled struct {
	natSize uint32
	outline legacy.Outline // of the filter table
	found   Filter
}

// Changed reports whether anything that the poller watches has changed since the last call.
// A filter table that is missing or cannot be read counts as unchanged.
func (p *LegacyPoller) Changed() bool {
	changed4 := p.v4.poll(legacy.IPv4)
	changed6 := p.v6.poll(legacy.IPv6)
	return changed4 || changed6
}

func (p *polled) poll(f legacy.Family) (changed bool) {
	nat, filter := f.ReadOutlines()
	changed = nat.Size() != p.natSize
	p.natSize = nat.Size()
	return p.pollFilter(f, filter) || changed
}

// pollFilter reads the entries only if the table's outline has changed, or if INPUT or FORWARD drops by default.
// In such a chain, a rule can move behind our jump and leave the outline as it was.
func (p *polled) pollFilter(f legacy.Family, outline legacy.Outline) (changed bool) {
	if outline.Size() == 0 || outline == p.outline && !p.found.Drops() {
		return false
	}
	t, err := readLegacyFilter(f)
	if err != nil {
		return false
	}
	before := p.found
	p.outline = t.Outline()
	p.found = t.describe()
	return !reflect.DeepEqual(before, p.found)
}
