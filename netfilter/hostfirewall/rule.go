package hostfirewall

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// AcceptChain is our one chain in a filter table. It accepts the packets that have the accept mark, in
// their own mark or in their connection's. Only our nftables table sets that mark, so a saved copy of the
// chain opens nothing at boot. The chain names no ipset, because none exists when such a copy is loaded.
const AcceptChain = "IPVS-PROXY-ACCEPT"

// The accept mark, and the bits that it occupies in a packet's mark and in a connection's. A packet's bits avoid
// the upper 16 (Calico, kube-router), 0xc000 (Kubernetes), 0xf00 (Cilium), 0x80 (Amazon's CNI) and the smallest numbers.
const (
	AcceptMark     = 0x1058
	PacketMarkMask = 0x3078
	ConnMarkMask   = 0xffff
)

// The value in a connection's mark by which our nftables table tags a Service's flow, and the bits that the value occupies.
// The exemption is our rule that returns for a tagged flow, so that a hostPort rule does not translate the flow.
const (
	ExemptionTag  = 0x49500000
	ExemptionMask = 0xfff00000
)

// ExemptionComment tells the exemption from other rules.
const ExemptionComment = "ipvs-proxy: leave Service traffic alone"

// rule is one of our rules in the host's iptables, in a form that belongs to neither backend.
type rule struct {
	match      string // the xtables match "mark" or "connmark"; empty to match every packet
	mark, mask uint32
	target     string // ACCEPT, RETURN or AcceptChain
	comment    string
}

// All rules that we write.
var (
	// acceptRules are the content of AcceptChain.
	acceptRules = []rule{
		{match: "mark", mark: AcceptMark, mask: PacketMarkMask, target: "ACCEPT"},
		{match: "connmark", mark: AcceptMark, mask: ConnMarkMask, target: "ACCEPT"},
	}
	// jumpRule stands in INPUT and in FORWARD, while that chain drops by default.
	jumpRule = rule{target: AcceptChain}
	// exemptionRule stands ahead of hostPort rules: see hostports.go.
	exemptionRule = rule{match: "connmark", mark: ExemptionTag, mask: ExemptionMask, target: "RETURN", comment: ExemptionComment}
)

const matchRevision = 1

// matchData returns the struct xt_mark_mtinfo1 or xt_connmark_mtinfo1: the mark, its mask, and a padded byte that would invert the match.
func (r rule) matchData() []byte {
	return slices.Concat(nft.Native32(r.mark), nft.Native32(r.mask), make([]byte, 8))
}

// forNFTables encodes the rule for a chain in nftables. In a table of iptables, the match must be
// that of xtables, or iptables could not print it. In any other table, it must be native, for nft's sake.
func (r rule) forNFTables(f nft.Family, in nft.ChainID) *nftables.Rule {
	var match nft.Clause
	switch {
	case r.match == "":
	case f != nft.Inet && (in.Table == filterName || in.Table == natName):
		match = nft.XTMatch(r.match, matchRevision, r.matchData())
	case r.match == "connmark":
		match = nft.MaskedIs(nft.LoadConnMark, r.mask, r.mark)
	default:
		match = nft.MaskedIs(nft.LoadMark, r.mask, r.mark)
	}
	verdict := nft.Jump(r.target)
	switch r.target {
	case "ACCEPT":
		verdict = nft.Accept
	case "RETURN":
		verdict = nft.Return
	}
	encoded := &nftables.Rule{Table: f.Table(in.Table), Chain: &nftables.Chain{Name: in.Name}, Exprs: slices.Concat(match, verdict)}
	if r.comment != "" {
		encoded.UserData = userdata.AppendString(nil, userdata.TypeComment, r.comment)
	}
	return encoded
}

// forLegacy encodes the rule for a chain in the legacy backend.
func (r rule) forLegacy(f legacy.Family, chain string) legacy.Entry {
	var matches []legacy.Extension
	if r.match != "" {
		matches = append(matches, legacy.Extension{Name: r.match, Revision: matchRevision, Data: r.matchData()})
	}
	if r.comment != "" {
		matches = append(matches, legacy.Comment(r.comment))
	}
	switch r.target {
	case "ACCEPT":
		return f.NewEntry(chain, legacy.Standard(legacy.VerdictAccept), matches...)
	case "RETURN":
		return f.NewEntry(chain, legacy.Standard(legacy.VerdictReturn), matches...)
	default:
		return f.NewJump(chain, r.target, matches...)
	}
}

// command returns the command with which an operator can append the rule to a chain, without its comment.
func (r rule) command(program, chain string) string {
	match := ""
	if r.match != "" {
		match = fmt.Sprintf(" -m %s --mark %#x/%#x", r.match, r.mark, r.mask)
	}
	return fmt.Sprintf("%s -A %s%s -j %s", program, chain, match, r.target)
}
