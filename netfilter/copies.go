package netfilter

import (
	"errors"
	"net/netip"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// copier is the means by which a rule copies a packet. Both means call nf_dup_ipv4 or nf_dup_ipv6 in the kernel.
type copier uint8

const (
	copyByDup copier = iota // the nftables expression "dup"
	copyByTEE               // the xtables target TEE, which Talos and Container-Optimized OS have in its place
	cannotCopy
)

// toLoopback sends an untracked copy of the packet through the output hook, routed to lo.
// The copy has passed that hook before the rule goes on.
func (c copier) toLoopback(f nft.Family) nft.Clause {
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if f == nft.IPv6 {
		loopback = netip.IPv6Loopback()
	}
	if c == copyByTEE {
		// This is struct xt_tee_tginfo: a gateway, no device, and a pointer that the kernel sets.
		info := make(xt.Unknown, 16+unix.IFNAMSIZ+8)
		copy(info, loopback.AsSlice())
		return nft.Clause{&expr.Target{Name: "TEE", Rev: 1, Info: &info}}
	}
	return nft.Clause{&expr.Immediate{Register: nft.Register, Data: loopback.AsSlice()}, &expr.Dup{RegAddr: nft.Register}}
}

// CopyToLoopback sends an untracked copy of the packet through the output hook, where IPVS sees the copy.
// The copy has passed that hook before the rule goes on with the original.
func (r *Ruleset) CopyToLoopback() nft.Clause { return r.copier.toLoopback(r.Family) }

// findCopier tries each copier in the kernel, and returns the first whose trial does not fail with ENOENT. Otherwise it returns cannotCopy.
func findCopier(f nft.Family) copier {
	for _, c := range []copier{copyByDup, copyByTEE} {
		err := tryTable(f, []*nft.Chain{{Name: "copy", Rules: []nft.Clause{c.toLoopback(f)}}})
		if !errors.Is(err, unix.ENOENT) {
			return c
		}
	}
	return cannotCopy
}

// installedCopier returns the copier that the kernel's chain "copy-reset" uses. It returns cannotCopy if that chain is missing or unreadable.
func (c *Client) installedCopier(f nft.Family) copier {
	rules, _ := c.kernel.Rules(f, TableName, copyResetChain) // after a failure, findCopier is asked
	for _, rule := range rules {
		for _, expression := range nlsock.Attrs(rule.Exprs) {
			switch nlsock.String(nlsock.Find(expression, unix.NFTA_EXPR_NAME)) {
			case "dup":
				return copyByDup
			case "target":
				return copyByTEE
			}
		}
	}
	return cannotCopy
}
