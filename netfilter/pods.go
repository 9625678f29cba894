package netfilter

import (
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// This file tells pods from other clients.

// ownPods returns a chain that applies action to the packets of this node's pods, and returns for all others.
//
// The Node's podCIDRs cannot tell that alone: Calico and others give out addresses without regard
// to them. So the device that a packet came in on counts too.
func (r *ruleset) ownPods(name string, action clause) *chain {
	c := r.chain(name)
	pods := r.config.Pods
	if pods.Interface != "" {
		c.add(cameIn(pods.Interface, pods.InterfacePrefix), action)
		return c
	}
	returnFor(c, r.uplinks.names)
	returnFor(c, r.uplinks.toOtherPods)
	c.add(cameInOnKind("wireguard"), returnVerdict) // its routes to other nodes' pods have no gateway
	for _, inNodeRange := range r.sourcesIn(pods.NodeCIDRs) {
		c.add(inNodeRange, action)
	}
	returnFor(c, r.uplinks.toAllPods)
	for _, pod := range r.podsByClusterRangeOrLink() {
		c.add(pod, action)
	}
	return c
}

// allPods is ownPods that also takes the pods of other nodes, if their packets come in on a device that faces no outside client.
func (r *ruleset) allPods(name string, action clause) *chain {
	c := r.chain(name)
	pods := r.config.Pods
	if pods.Interface != "" {
		c.add(cameIn(pods.Interface, pods.InterfacePrefix), action)
		return c
	}
	returnFor(c, r.uplinks.names)
	for _, pod := range slices.Concat(r.sourcesIn(pods.NodeCIDRs), r.podsByClusterRangeOrLink()) {
		c.add(pod, action)
	}
	return c
}

// podsByClusterRangeOrLink matches the cluster's range of pods. In a family without one, it matches
// the kinds of link that lead into a pod's network namespace. A link of any other kind is never a pod's.
func (r *ruleset) podsByClusterRangeOrLink() []clause {
	if inRange := r.sourcesIn(r.config.Pods.CIDRs); len(inRange) > 0 {
		return inRange
	}
	return []clause{cameInOnKind("veth"), cameInOnKind("netkit")}
}

func returnFor(c *chain, devices []string) {
	for _, device := range devices {
		c.add(cameIn(device, false), returnVerdict)
	}
}

// metaKeyIIFKind is NFT_META_IIFKIND, of Linux 5.1.
const metaKeyIIFKind = 26

// cameInOnKind matches by the kind of the incoming link, as "ip link add type KIND" names it.
func cameInOnKind(kind string) clause {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, kind)
	return clause{&expr.Meta{Key: metaKeyIIFKind, Register: register}, compare(expr.CmpOpEq, padded)}
}
