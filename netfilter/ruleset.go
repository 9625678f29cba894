package netfilter

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Ruleset builds the chains of one family's table, in memory. It holds all that the rules depend on.
// Its exported methods are what an Extension writes its rules with, beside package nft.
// With only Family set, it builds chains that match no ipset, as for a feature's own table.
type Ruleset struct {
	nft.Family
	config   Config
	indexes  map[kubeproxy.SetKind]uint16 // of this family's ipsets
	uplinks  uplinks
	copier   copier
	lacking  lacking
	otherNAT otherNAT
	// routedDevices are the devices whose packets a routing rule keeps from IPVS. See routed.go.
	routedDevices []string
	firewall      hostfirewall.Policy
	chains        []*nft.Chain
}

// build returns all chains of the table, with their rules. It must be called only once.
func (r *Ruleset) build() []*nft.Chain {
	guards := r.guards()
	r.guardLaterPackets(guards)
	r.classify(guards)
	r.verdicts()
	r.masquerading()
	for _, extension := range r.config.Extensions {
		extension.AddChains(r)
	}
	r.markAccepted()
	return r.chains
}

// Chains returns the chains that have been added so far.
func (r *Ruleset) Chains() []*nft.Chain { return r.chains }

// Chain adds an empty chain that packets reach only by a jump or a goto. The name must be unique in the table.
func (r *Ruleset) Chain(name string) *nft.Chain {
	c := &nft.Chain{Name: name, Comment: r.setNames}
	r.chains = append(r.chains, c)
	return c
}

// sharedChain returns the chain of this name. If there is none yet, it adds one, and has fill write its rules.
func (r *Ruleset) sharedChain(name string, fill func(*nft.Chain)) *nft.Chain {
	if i := slices.IndexFunc(r.chains, func(c *nft.Chain) bool { return c.Name == name }); i >= 0 {
		return r.chains[i]
	}
	c := r.Chain(name)
	fill(c)
	return c
}

// BaseChain adds an empty chain that the kernel runs in a hook, at a priority.
func (r *Ruleset) BaseChain(name string, kind nftables.ChainType, number *nftables.ChainHook, priority nftables.ChainPriority) *nft.Chain {
	c := r.Chain(name)
	c.Hook = nft.Hook{Type: kind, Number: *number, Priority: priority}
	return c
}

// addressKinds are the ipsets that hold all frontends but the NodePorts. A frontend is an address, protocol and port of a Service.
var addressKinds = []kubeproxy.SetKind{kubeproxy.ClusterIP, kubeproxy.LoadBalancer, kubeproxy.ExternalIP, kubeproxy.ExternalIPLocal}

var protocols = []ipvs.Protocol{ipvs.TCP, ipvs.UDP, ipvs.SCTP}

// forFrontends adds rules that act on a packet for any port that a Service has.
func (r *Ruleset) forFrontends(c *nft.Chain, action nft.Clause) {
	r.forDeclaredPorts(c, action)
	r.forUndeclaredPorts(c, action)
}

// forDeclaredPorts is forFrontends without the port ranges.
func (r *Ruleset) forDeclaredPorts(c *nft.Chain, action nft.Clause) {
	for _, kind := range addressKinds {
		c.Add(r.InIPSet(kind), action)
	}
	r.forNodePorts(c, r.toNodeAddress(), action)
}

func (r *Ruleset) forNodePorts(c *nft.Chain, address, action nft.Clause) {
	for _, protocol := range protocols {
		either, _ := kubeproxy.NodePorts(protocol)
		c.Add(nft.ProtocolIs(protocol), address, r.InIPSet(either), action)
	}
}

// masqueradeBit returns the bit of a packet's mark that asks for masquerading.
func (r *Ruleset) masqueradeBit() uint32 { return 1 << r.config.MasqueradeBit }
func (r *Ruleset) setMasqueradeMark() nft.Clause {
	return nft.ChangeMark(r.masqueradeBit(), r.masqueradeBit())
}

// ClearMasqueradeMark clears the bit of a packet's mark that asks for masquerading.
func (r *Ruleset) ClearMasqueradeMark() nft.Clause { return nft.ChangeMark(r.masqueradeBit(), 0) }

// sourcesIn returns a match on the source address for each prefix of this family.
func (r *Ruleset) sourcesIn(prefixes []netip.Prefix) []nft.Clause {
	var matches []nft.Clause
	for _, prefix := range prefixes {
		if nft.FamilyOf(prefix.Addr()) == r.Family {
			matches = append(matches, r.SourceIn(prefix))
		}
	}
	return matches
}

// fromPod returns alternative matches: a packet that meets any of them comes from a pod.
// It is empty if the Config has neither Pods.Interface nor Pods.CIDRs in this family.
func (r *Ruleset) fromPod() []nft.Clause {
	if pods := r.config.Pods; pods.Interface != "" {
		return []nft.Clause{nft.CameIn(pods.Interface, pods.InterfacePrefix)}
	}
	return r.sourcesIn(r.config.Pods.CIDRs)
}

// FromInside returns alternative matches for a pod's packet. Where the cluster's range of pods is unknown, it falls back
// to this node's ranges. So use it only where missing another node's pod does no harm.
func (r *Ruleset) FromInside() []nft.Clause {
	if pods := r.fromPod(); len(pods) > 0 {
		return pods
	}
	return r.sourcesIn(r.config.Pods.NodeCIDRs)
}
