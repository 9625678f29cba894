package netfilter

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// classify builds the nat chains that see a flow's first packet. They decide whether the source ranges admit the flow,
// whether it is masqueraded, and where it goes. A frontend is an address, protocol and port of a Service.
// To steer a flow is to send it from a frontend to the Service's ClusterIP, by DNAT. Only flows from pods and from this node are steered.
//
// The chains run after other programs' DNAT rules, and nf_nat_inet_fn skips them for a flow that such a rule has translated.
// So an operator's rule for a Service address takes effect. kube-proxy's rules also take effect when it
// comes back, although ours are still there. hostports.go and pin.go have the two exceptions.
func (r *Ruleset) classify(guards guardChains) {
	// Every flow of a Service that is not steered ends here.
	last := r.Chain("unsteered")
	last.Add(nft.ProtocolIs(ipvs.UDP), r.dnatBy(bypassTo))
	r.pickForRouted(last, pickCopy)
	r.toTargetPorts(last, TargetPorts)
	r.pinLast(last)

	steer := r.Chain("steer")
	r.extend(BeforeSteer, steer)
	steer.Add(nft.ProtocolIs(ipvs.UDP), r.dnatBy(steerBypassTo))
	r.pickForRouted(steer, steeredPickCopy)
	r.toTargetPorts(steer, SteerToTargetPorts)
	r.forRanges(steer, r.steerRange())
	steer.Add(r.dnatBy(SteerTo))

	clusterIP := r.Chain("to-cluster-ip")
	if pods := r.fromPod(); r.config.MasqueradeAll {
		clusterIP.Add(r.setMasqueradeMark())
	} else if len(pods) > 0 {
		for _, pod := range pods {
			clusterIP.Add(pod, nft.GoTo(last.Name))
		}
		clusterIP.Add(r.setMasqueradeMark())
	}
	clusterIP.Add(nft.GoTo(last.Name))

	// Another node's pod is steered on its own node. It reaches this node only through a NodePort, and this node does not steer it.
	inside := r.Chain("from-inside")
	for _, pod := range r.FromInside() {
		inside.Add(pod, notToNodeAddress(r.Family), nft.GoTo(steer.Name))
	}
	inside.Add(nft.GoTo(r.podChain("from-own-pod", ownPods, nft.GoTo(steer.Name)).Name))

	local := r.Chain("to-local-policy")
	r.ForDestinationsIn(local, Steered, nft.Jump(inside.Name))
	local.Add(nft.GoTo(last.Name))

	cluster := r.Chain("to-cluster-policy")
	cluster.Add(r.setMasqueradeMark(), nft.GoTo(local.Name))

	// The node connects to a Service address from that same address. No endpoint could reply to it, so the flow is masqueraded.
	node := r.Chain("from-node")
	node.Add(r.setMasqueradeMark())
	r.redirectFirstDatagram(node)
	r.ForDestinationsIn(node, Steered, nft.Jump(steer.Name))
	node.Add(nft.GoTo(last.Name))

	r.dispatch("prerouting", nftables.ChainHookPrerouting, targets{guard: guards.network, clusterIP: clusterIP, local: local, cluster: cluster, other: last})
	r.dispatch("output", nftables.ChainHookOutput, targets{guard: guards.node, clusterIP: node, local: node, cluster: node, other: last, localhost: node})
}

// targets are the chains for each class of destination.
type targets struct {
	guard          guard
	clusterIP      *nft.Chain
	local, cluster *nft.Chain // external addresses and NodePorts, by policy
	localhost      *nft.Chain // NodePorts on 127.0.0.1; nil for packets from the network
	other          *nft.Chain // the ports that no Service declares, on the addresses of kube-ipvs0
}

// dispatch builds the nat base chains of one hook. They send a flow to one of the targets, by its destination.
func (r *Ruleset) dispatch(hookName string, number *nftables.ChainHook, to targets) {
	nodePorts := r.Chain("classify-" + hookName + "-node-ports")
	for _, protocol := range protocols {
		either, local := kubeproxy.NodePorts(protocol)
		nodePorts.Add(nft.ProtocolIs(protocol), r.InIPSet(local), nft.GoTo(to.local.Name))
		nodePorts.Add(nft.ProtocolIs(protocol), r.InIPSet(either), nft.GoTo(to.cluster.Name))
	}
	byDestination := func(c *nft.Chain) {
		r.classifyRanges(c, hookName, to)
		c.Add(nft.Jump(to.guard.byOurSets.Name))
		r.acceptOthers(c)
		r.dispatchByAddress(c, to, nil)
		c.Add(r.toNodeAddress(), nft.GoTo(nodePorts.Name))
		if to.localhost != nil && r.servesLocalhost() {
			c.Add(r.toLocalhostNodePort(), nft.GoTo(to.localhost.Name))
		}
		c.Add(r.InIPSet(kubeproxy.Bound), nft.GoTo(to.other.Name))
	}

	r.pinEarly(hookName, number, byDestination)
	classify := r.BaseChain("classify-"+hookName, nftables.ChainTypeNAT, number, nft.AfterDNAT)
	r.tagForHostPorts(hookName, number, classify)
	byDestination(classify)
}

// dispatchByAddress adds the rules that send a flow to its target, unless it is for a NodePort. Each runs first before it does so.
func (r *Ruleset) dispatchByAddress(c *nft.Chain, to targets, first nft.Clause) {
	c.Add(r.InIPSet(kubeproxy.ClusterIP), first, nft.GoTo(to.clusterIP.Name))
	c.Add(nft.Jump(to.guard.byIPSet.Name)) // only now, since a ClusterIP has no source ranges
	c.Add(r.InIPSet(kubeproxy.LoadBalancerLocal), first, nft.GoTo(to.local.Name))
	c.Add(r.InIPSet(kubeproxy.ExternalIPLocal), first, nft.GoTo(to.local.Name))
	c.Add(r.InIPSet(kubeproxy.LoadBalancer), first, nft.GoTo(to.cluster.Name))
	c.Add(r.InIPSet(kubeproxy.ExternalIP), first, nft.GoTo(to.cluster.Name))
}

// mostOwnAddresses limits the node addresses in the rule of acceptOthers. With more, the comparisons cost more than the lookups that they save.
const mostOwnAddresses = 16

// acceptOthers adds one rule that accepts a flow to anything but a Service, to spare the flow the lookups that follow.
// Every frontend is in the ipset Bound, or on one of the node's own addresses, or in the set Steered. The rule matches all other
// destinations. No rule is added if the node has no address in this family, or more than mostOwnAddresses. Loopback does not count.
func (r *Ruleset) acceptOthers(c *nft.Chain) {
	own := slices.DeleteFunc(slices.Concat(r.config.Addrs, r.config.NodePortAddrs), func(addr netip.Addr) bool {
		return nft.FamilyOf(addr) != r.Family || addr.IsLoopback()
	})
	slices.SortFunc(own, netip.Addr.Compare)
	own = slices.Compact(own)
	if len(own) == 0 || len(own) > mostOwnAddresses {
		return
	}
	var notOwn nft.Clause
	for _, addr := range own {
		notOwn = append(notOwn, r.LoadAddr(r.DestOffset), nft.Compare(expr.CmpOpNeq, addr.AsSlice()))
	}
	notSteered := Steered.Lookup()
	notSteered.Invert = true
	c.Add(notOwn, inIPSet(r.indexes[kubeproxy.Bound], 1, notInSet), r.LoadDestination(), nft.Clause{notSteered}, nft.Accept)
}

func notToNodeAddress(f nft.Family) nft.Clause {
	nodeAddresses := NodePortAddrs.Lookup()
	nodeAddresses.Invert = true
	return nft.Clause{f.LoadAddr(f.DestOffset), nodeAddresses}
}
