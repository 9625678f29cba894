package netfilter

import (
	"slices"

	"github.com/google/nftables"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// The package hostfirewall puts an exemption ahead of each hostPort rule: a rule that returns for a Service's traffic, so that
// the hostPort rule does not translate it. The exemption matches a tag, which is a value in the connection's mark.
// The rules in this file set that tag just before other programs' nat chains, and remove it while the flow's first packet is still
// on its way. A flow gets no tag if another program has set any of the tag's bits. Without hostPort rules, this file adds no rules.

// tagForHostPorts builds one hook's chain that tags a Service's flow, and adds a rule to classify that removes the tag.
func (r *Ruleset) tagForHostPorts(hookName string, number *nftables.ChainHook, classify *nft.Chain) {
	if !r.otherNAT.hostPorts.Exist {
		return
	}
	tag := slices.Concat(flowTagIs(0), setFlowTag(hostfirewall.ExemptionTag), nft.Accept)
	c := r.BaseChain("tag-"+hookName, nftables.ChainTypeNAT, number, nft.BeforeDNAT)
	r.acceptOthers(c)
	r.forDeclaredPorts(c, tag) // on a node's address, a hostPort wins over a port range
	if r.servesLocalhost() {
		c.Add(r.toLocalhostNodePort(), tag)
	}
	c.Add(r.InIPSet(kubeproxy.Bound), tag)
	r.untagForHostPorts(classify)
}

// untagForHostPorts adds a rule to c that removes the tag. A flow that another program's DNAT rule has translated skips
// classify. So the later chains that every first packet passes have this rule too.
func (r *Ruleset) untagForHostPorts(c *nft.Chain) {
	if r.otherNAT.hostPorts.Exist {
		c.Add(flowTagIs(hostfirewall.ExemptionTag), setFlowTag(0))
	}
}

func flowTagIs(tag uint32) nft.Clause {
	return nft.MaskedIs(nft.LoadConnMark, hostfirewall.ExemptionMask, tag)
}
func setFlowTag(tag uint32) nft.Clause { return nft.ChangeConnMark(hostfirewall.ExemptionMask, tag) }
