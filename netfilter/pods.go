package netfilter

import "github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"

// This file tells pods from other clients.

// podScope selects the pods that podChain looks for.
type podScope bool

const (
	ownPods podScope = false // the pods of this node
	allPods podScope = true  // also other nodes' pods, if their packets come in on a device that faces no outside client
)

// podChain returns a chain that applies action to the packets of the pods in scope, and returns for all other packets.
//
// The Node's podCIDRs alone cannot tell a pod: Calico and others give out addresses without regard
// to them. So the device that a packet came in on counts too. If Pods.Interface is set, that device alone decides, whatever the scope.
func (r *Ruleset) podChain(name string, scope podScope, action nft.Clause) *nft.Chain {
	c := r.Chain(name)
	pods := r.config.Pods
	if pods.Interface != "" {
		c.Add(nft.CameIn(pods.Interface, pods.InterfacePrefix), action)
		return c
	}
	returnFor(c, r.uplinks.names)
	if scope == ownPods {
		returnFor(c, r.uplinks.toOtherPods)
		c.Add(nft.CameInOnKind("wireguard"), nft.Return) // its routes to other nodes' pods have no gateway
	}
	for _, inNodeRange := range r.sourcesIn(pods.NodeCIDRs) {
		c.Add(inNodeRange, action)
	}
	if scope == ownPods {
		returnFor(c, r.uplinks.toAllPods)
	}
	for _, pod := range r.podsByClusterRangeOrLink() {
		c.Add(pod, action)
	}
	return c
}

// podsByClusterRangeOrLink matches the cluster's range of pods. In a family without one, it matches
// the kinds of link that lead into a pod's network namespace. A link of any other kind is never a pod's.
func (r *Ruleset) podsByClusterRangeOrLink() []nft.Clause {
	if inRange := r.sourcesIn(r.config.Pods.CIDRs); len(inRange) > 0 {
		return inRange
	}
	return []nft.Clause{nft.CameInOnKind("veth"), nft.CameInOnKind("netkit")}
}

// returnFor adds rules that return for the packets from these devices.
func returnFor(c *nft.Chain, devices []string) {
	for _, device := range devices {
		c.Add(nft.CameIn(device, false), nft.Return)
	}
}
