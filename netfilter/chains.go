package netfilter

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// chain is a chain and its rules, before it is written.
type chain struct {
	name  string
	hook  hook // zero unless it is a base chain
	rules []clause
	// comment, if set, gives the comment of a rule.
	comment func(clause) string
}

// hook is where a base chain sees packets.
type hook struct {
	kind     nftables.ChainType
	number   nftables.ChainHook
	priority nftables.ChainPriority
}

func (c *chain) add(clauses ...clause) { c.rules = append(c.rules, slices.Concat(clauses...)) }

// The priorities of the base chains. All nat chains of a hook run together at
// the hook's own priority, -100 or 100; theirs only orders them among each other.
const (
	beforeDNAT       = -110 // and after conntrack, at -200
	beforeOutputIPVS = -99  // and after DNAT
	afterDNAT        = -90
	beforeFilter     = -10
	afterFilter      = 10
	afterInputIPVS   = 101
	beforeSNAT       = 90 // a CNI's masquerade rule is at 100
)

const (
	establishedOrRelated = expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED
	newOrUntracked       = expr.CtStateBitNEW | expr.CtStateBitUNTRACKED
)

// ruleset builds the chains of one family's table.
type ruleset struct {
	family
	config   Config
	indexes  map[kubeproxy.SetKind]uint16 // of this family's ipsets
	uplinks  uplinks
	copier   copier
	lacking  lacking
	otherNAT otherNAT
	// routedDevices are those whose packets a routing rule keeps from IPVS.
	routedDevices []string
	firewall      firewall
	chains        []*chain
}

func (r *ruleset) build() []*chain {
	guards := r.guards()
	network, node := r.guardHooks()
	r.copyResets(network, node)
	r.passRefreshes(node)
	r.dropInvalid(network, node)
	r.guardLaterPackets(network, node, guards)
	r.classify(guards)
	r.verdicts()
	r.masquerading()
	r.direct()
	r.markAccepted()
	return r.chains
}

func (r *ruleset) chain(name string) *chain {
	c := &chain{name: name, comment: r.setNames}
	r.chains = append(r.chains, c)
	return c
}

func (r *ruleset) base(name string, kind nftables.ChainType, number *nftables.ChainHook, priority nftables.ChainPriority) *chain {
	c := r.chain(name)
	c.hook = hook{kind: kind, number: *number, priority: priority}
	return c
}

// in matches a packet's destination against an ipset; where an entry has a
// second address, that is matched against the source.
func (r *ruleset) in(kind kubeproxy.SetKind) clause {
	switch kind.Type() {
	case ipset.HashIP, ipset.BitmapPort:
		return inIPSet(r.indexes[kind], 1, allDestination)
	case ipset.HashIPPort:
		return inIPSet(r.indexes[kind], 2, allDestination)
	default:
		return inIPSet(r.indexes[kind], 3, thirdFromSource)
	}
}

// marker matches a destination that has the entry (address, port, address) in
// the Hairpin set: a local endpoint, or a frontend that we refuse or guard.
// kube-proxy deletes the latter when it has the node back, which ends their effect.
func (r *ruleset) marker() clause { return inIPSet(r.indexes[kubeproxy.Hairpin], 3, allDestination) }

// addressKinds are the ipsets that hold all frontends but the NodePorts.
var addressKinds = []kubeproxy.SetKind{kubeproxy.ClusterIP, kubeproxy.LoadBalancer, kubeproxy.ExternalIP, kubeproxy.ExternalIPLocal}

var protocols = []ipvs.Protocol{ipvs.TCP, ipvs.UDP, ipvs.SCTP}

// forFrontends adds rules that act on a packet for any port that a Service declares.
func (r *ruleset) forFrontends(c *chain, action clause) {
	for _, kind := range addressKinds {
		c.add(r.in(kind), action)
	}
	r.forNodePorts(c, r.toNodeAddress(), action)
}

func (r *ruleset) forNodePorts(c *chain, address, action clause) {
	for _, protocol := range protocols {
		either, _ := kubeproxy.NodePorts(protocol)
		c.add(protocolIs(protocol), address, r.in(either), action)
	}
}

// setNames names the ipsets that a rule matches, which nft cannot print.
func (r *ruleset) setNames(rule clause) string {
	var names []string
	for _, e := range rule {
		for kind, index := range r.indexes {
			if matchesIPSet(e, index) {
				names = append(names, kubeproxy.SetID{Kind: kind, IPv6: r.family == ipv6}.Set().Name)
			}
		}
	}
	return strings.Join(names, " ")
}

func (r *ruleset) bit() uint32       { return 1 << r.config.MasqueradeBit }
func (r *ruleset) setMark() clause   { return changeMark(r.bit(), r.bit()) }
func (r *ruleset) clearMark() clause { return changeMark(r.bit(), 0) }

func (r *ruleset) sourcesIn(prefixes []netip.Prefix) []clause {
	var matches []clause
	for _, prefix := range prefixes {
		if familyOf(prefix.Addr()) == r.family {
			matches = append(matches, r.sourceIn(prefix))
		}
	}
	return matches
}

// fromPod returns matches of which any one means that a pod sent the packet.
func (r *ruleset) fromPod() []clause {
	if pods := r.config.Pods; pods.Interface != "" {
		return []clause{cameIn(pods.Interface, pods.InterfacePrefix)}
	}
	return r.sourcesIn(r.config.Pods.CIDRs)
}

// fromInside is fromPod where it does no harm that other nodes' pods may be missed.
func (r *ruleset) fromInside() []clause {
	if pods := r.fromPod(); len(pods) > 0 {
		return pods
	}
	return r.sourcesIn(r.config.Pods.NodeCIDRs)
}
