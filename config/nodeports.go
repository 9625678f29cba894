package config

import (
	"net/netip"
	"slices"
)

// The keywords of nodePortAddresses.
const (
	nodePortAll       = "all"
	nodePortPrimary   = "primary"
	nodePortLocalhost = "localhost"
)

var (
	localhost      = netip.MustParseAddr("127.0.0.1")
	loopbackRanges = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}
)

// resolveNodePorts decides which addresses serve NodePorts, from the CIDRs and keywords of nodePortAddresses and from the mode.
func resolveNodePorts(cfg *Config, in settings, r *report) {
	const field = "nodePortAddresses"
	entries := nonBlank(in.NodePortAddresses)
	if len(entries) == 0 && cfg.Mode == ModeNFTables {
		entries = []string{nodePortPrimary}
	}
	namesAll := slices.Contains(entries, nodePortAll)
	namesPrimary := slices.Contains(entries, nodePortPrimary)
	namesLocalhost := slices.Contains(entries, nodePortLocalhost)
	ranges := r.prefixes(field, slices.DeleteFunc(entries, isNodePortKeyword))

	// An IP family without a range serves NodePorts on all its addresses. So a list that asks only for
	// loopback needs the loopback range of both families.
	onlyLoopback := len(ranges) > 0 && !namesPrimary && !slices.ContainsFunc(ranges, leavesLoopback)
	for _, loopback := range loopbackRanges {
		named := namesLocalhost && !slices.Contains(ranges, loopback)
		if named || onlyLoopback && !hasFamily(ranges, loopback.Addr()) {
			ranges = append(ranges, loopback)
		}
	}
	if !namesAll {
		cfg.NodePortCIDRs = ranges
		cfg.NodePortPrimary = namesPrimary
	}

	switch {
	case cfg.Mode != ModeIPTables:
		cfg.LocalhostNodePorts = namesLocalhost
	case *in.IPTables.LocalhostNodePorts:
		cfg.LocalhostNodePorts = cfg.nodePortAddressesHoldLocalhost()
	case namesLocalhost:
		r.warn("%s: localhost has no effect, because iptables.localhostNodePorts is false", field)
	}
}

func isNodePortKeyword(entry string) bool {
	return entry == nodePortAll || entry == nodePortPrimary || entry == nodePortLocalhost
}

// leavesLoopback reports whether a range holds any address that is not a loopback address.
func leavesLoopback(prefix netip.Prefix) bool {
	return !slices.ContainsFunc(loopbackRanges, func(loopback netip.Prefix) bool {
		return loopback.Contains(prefix.Addr()) && prefix.Bits() >= loopback.Bits()
	})
}

func hasFamily(ranges []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(prefix netip.Prefix) bool { return prefix.Addr().Is4() == addr.Is4() })
}

func (c *Config) nodePortAddressesHoldLocalhost() bool {
	if !c.NodePortPrimary && !hasFamily(c.NodePortCIDRs, localhost) {
		return true
	}
	return slices.ContainsFunc(c.NodePortCIDRs, func(prefix netip.Prefix) bool { return prefix.Contains(localhost) })
}

// nodePortAddresses returns the value of the field nodePortAddresses that reproduces c's NodePort settings in
// c's mode.
func (c *Config) nodePortAddresses() []string {
	entries := prefixStrings(c.NodePortCIDRs)
	if c.NodePortPrimary {
		entries = append(entries, nodePortPrimary)
	}
	needsKeyword := c.LocalhostNodePorts && c.Mode != ModeIPTables
	if len(entries) == 0 && (needsKeyword || c.Mode == ModeNFTables) {
		entries = append(entries, nodePortAll)
	}
	if needsKeyword {
		entries = append(entries, nodePortLocalhost)
	}
	return entries
}
