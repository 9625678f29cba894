package netfilter

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// classify decides, on the first packet of a flow, whether it is admitted, whether it is masqueraded, and where it goes.
//
// Its chains run after everyone else's DNAT rules, and the kernel skips them for a flow that such a rule
// has taken. So an operator's rule for a Service address takes effect. So do kube-proxy's rules when it
// comes back, although ours are still there. hostports.go and pin.go have the two exceptions.
func (r *Ruleset) classify(guards guardChains) {
	// Every flow of a Service that is not steered ends here.
	last := r.Chain("unsteered")
	last.Add(r.dnatBy(bypassTo))
	r.pickForRouted(last, pickCopy)
	r.pinLast(last)

	steer := r.Chain("steer")
	steer.Add(r.dnatBy(steerBypassTo))
	r.pickForRouted(steer, steeredPickCopy)
	steer.Add(r.dnatBy(SteerTo))

	clusterIP := r.Chain("to-cluster-ip")
	if pods := r.fromPod(); r.config.MasqueradeAll {
		clusterIP.Add(r.setMark())
	} else if len(pods) > 0 {
		for _, pod := range pods {
			clusterIP.Add(pod, nft.GoTo(last.Name))
		}
		clusterIP.Add(r.setMark())
	}
	clusterIP.Add(nft.GoTo(last.Name))

	// Another node's pod is steered by its own node. It comes here only by a NodePort, and is then an outside client.
	inside := r.Chain("from-inside")
	for _, pod := range r.FromInside() {
		inside.Add(pod, notToNodeAddress(r.Family), nft.GoTo(steer.Name))
	}
	inside.Add(nft.GoTo(r.podChain("from-own-pod", ownPods, nft.GoTo(steer.Name)).Name))

	local := r.Chain("to-local-policy")
	local.Add(r.DestinationIn(Steered), nft.Jump(inside.Name))
	local.Add(nft.GoTo(last.Name))

	cluster := r.Chain("to-cluster-policy")
	cluster.Add(r.setMark(), nft.GoTo(local.Name))

	// The node's source address is the Service address, to which no endpoint could reply.
	node := r.Chain("from-node")
	node.Add(r.setMark())
	r.redirectFirstDatagram(node)
	node.Add(r.DestinationIn(Steered), nft.Jump(steer.Name))
	node.Add(nft.GoTo(last.Name))

	r.dispatch("prerouting", nftables.ChainHookPrerouting, targets{guard: guards.network, clusterIP: clusterIP, local: local, cluster: cluster, other: last})
	r.dispatch("output", nftables.ChainHookOutput, targets{guard: guards.node, clusterIP: node, local: node, cluster: node, other: last, localhost: node})
}

// targets are the chains for each class of destination.
type targets struct {
	guard          *nft.Chain // sees all of them first
	clusterIP      *nft.Chain
	local, cluster *nft.Chain // external addresses and NodePorts, by policy
	localhost      *nft.Chain // NodePorts on 127.0.0.1; nil for packets from the network
	other          *nft.Chain // the undeclared ports of bound addresses
}

// dispatch makes the nat chains of one hook.
func (r *Ruleset) dispatch(hookName string, number *nftables.ChainHook, to targets) {
	nodePorts := r.Chain("classify-" + hookName + "-node-ports")
	for _, protocol := range protocols {
		either, local := kubeproxy.NodePorts(protocol)
		nodePorts.Add(nft.ProtocolIs(protocol), r.InIPSet(local), nft.GoTo(to.local.Name))
		nodePorts.Add(nft.ProtocolIs(protocol), r.InIPSet(either), nft.GoTo(to.cluster.Name))
	}
	byDestination := func(c *nft.Chain) {
		c.Add(nft.Jump(to.guard.Name))
		r.acceptOthers(c)
		c.Add(r.InIPSet(kubeproxy.ClusterIP), nft.GoTo(to.clusterIP.Name))
		c.Add(r.InIPSet(kubeproxy.LoadBalancerLocal), nft.GoTo(to.local.Name))
		c.Add(r.InIPSet(kubeproxy.ExternalIPLocal), nft.GoTo(to.local.Name))
		c.Add(r.InIPSet(kubeproxy.LoadBalancer), nft.GoTo(to.cluster.Name))
		c.Add(r.InIPSet(kubeproxy.ExternalIP), nft.GoTo(to.cluster.Name))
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

// mostOwnAddresses is how many comparisons with the node's addresses cost less than the lookups that they save.
const mostOwnAddresses = 16

// acceptOthers lets a flow that is no Service's leave after one rule. A frontend's
// address is bound, or the node's own, or else the frontend is in Steered.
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
