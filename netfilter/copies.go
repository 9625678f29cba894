package netfilter

import (
	"errors"
	"net/netip"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// copier is the means by which a rule copies a packet. Both call the same function of the kernel.
type copier uint8

const (
	copyByDup copier = iota // the nftables expression "dup"
	copyByTEE               // the xtables target TEE, which Talos and Container-Optimized OS have in its place
	cannotCopy
)

// toLoopback sends an untracked copy of the packet through the output hook, routed to lo.
// The copy has passed that hook before the rule goes on.
func (c copier) toLoopback(f family) clause {
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if f == ipv6 {
		loopback = netip.IPv6Loopback()
	}
	if c == copyByTEE {
		// This is struct xt_tee_tginfo: a gateway, no device, and a pointer that the kernel sets.
		info := make(xt.Unknown, 16+unix.IFNAMSIZ+8)
		copy(info, loopback.AsSlice())
		return clause{&expr.Target{Name: "TEE", Rev: 1, Info: &info}}
	}
	return clause{&expr.Immediate{Register: register, Data: loopback.AsSlice()}, &expr.Dup{RegAddr: register}}
}

func (r *ruleset) dupToLoopback() clause { return r.copier.toLoopback(r.family) }

// findCopier asks the kernel for each copier in turn.
func (f family) findCopier() copier {
	for _, c := range []copier{copyByDup, copyByTEE} {
		err := tryTable(f, []*chain{{name: "copy", rules: []clause{c.toLoopback(f)}}})
		if !errors.Is(err, unix.ENOENT) {
			return c
		}
	}
	return cannotCopy
}

// installedCopier returns the copier of the rules that are in the kernel, or cannotCopy if there are none.
func (c *Client) installedCopier(f family) copier {
	rules, _ := c.rules(f, tableName, copyResetChain) // after a failure, findCopier is asked
	for _, rule := range rules {
		for _, expression := range nlsock.Attrs(rule.exprs) {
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
