package netfilter

import (
	"net/netip"

	"github.com/google/nftables"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// ruleset builds the chains of one family's table.
type Ruleset struct {
	nft.Family
	config   Config
	indexes  map[kubeproxy.SetKind]uint16 // of this family's ipsets
	uplinks  uplinks
	copier   copier
	lacking  lacking
	otherNAT otherNAT
	// routedDevices are those whose packets a routing rule keeps from IPVS.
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
	for _, extension := range r.config.extensions() {
		extension.AddChains(r)
	}
	r.markAccepted()
	return r.chains
}

// Chains returns the chains that have been added so far.
func (r *Ruleset) Chains() []*nft.Chain { return r.chains }

func (r *Ruleset) Chain(name string) *nft.Chain {
	c := &nft.Chain{Name: name, Comment: r.setNames}
	r.chains = append(r.chains, c)
	return c
}

func (r *Ruleset) BaseChain(name string, kind nftables.ChainType, number *nftables.ChainHook, priority nftables.ChainPriority) *nft.Chain {
	c := r.Chain(name)
	c.Hook = nft.Hook{Type: kind, Number: *number, Priority: priority}
	return c
}

// addressKinds are the ipsets that hold all frontends but the NodePorts.
var addressKinds = []kubeproxy.SetKind{kubeproxy.ClusterIP, kubeproxy.LoadBalancer, kubeproxy.ExternalIP, kubeproxy.ExternalIPLocal}

var protocols = []ipvs.Protocol{ipvs.TCP, ipvs.UDP, ipvs.SCTP}

// forFrontends adds rules that act on a packet for any port that a Service declares.
func (r *Ruleset) forFrontends(c *nft.Chain, action nft.Clause) {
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

func (r *Ruleset) bit() uint32                     { return 1 << r.config.MasqueradeBit }
func (r *Ruleset) setMark() nft.Clause             { return nft.ChangeMark(r.bit(), r.bit()) }
func (r *Ruleset) ClearMasqueradeMark() nft.Clause { return nft.ChangeMark(r.bit(), 0) }

func (r *Ruleset) sourcesIn(prefixes []netip.Prefix) []nft.Clause {
	var matches []nft.Clause
	for _, prefix := range prefixes {
		if nft.FamilyOf(prefix.Addr()) == r.Family {
			matches = append(matches, r.SourceIn(prefix))
		}
	}
	return matches
}

// fromPod returns matches of which any one means that a pod sent the packet.
func (r *Ruleset) fromPod() []nft.Clause {
	if pods := r.config.Pods; pods.Interface != "" {
		return []nft.Clause{nft.CameIn(pods.Interface, pods.InterfacePrefix)}
	}
	return r.sourcesIn(r.config.Pods.CIDRs)
}

// FromInside is fromPod where it does no harm that other nodes' pods may be missed.
func (r *Ruleset) FromInside() []nft.Clause {
	if pods := r.fromPod(); len(pods) > 0 {
		return pods
	}
	return r.sourcesIn(r.config.Pods.NodeCIDRs)
}
