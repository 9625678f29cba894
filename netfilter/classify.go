package netfilter

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// classify decides, on the first packet of a flow, whether it is admitted, whether it is masqueraded, and where it goes.
//
// Its chains run after everyone else's DNAT rules, and the kernel skips them for a flow that such a rule
// has taken. So an operator's rule for a Service address takes effect. So do kube-proxy's rules when it
// comes back, although ours are still there. hostports.go and pin.go have the two exceptions.
func (r *ruleset) classify(guards guardChains) {
	// Every flow of a Service that is not steered ends here.
	last := r.chain("unsteered")
	last.add(r.dnatBy(bypassTo))
	r.pickForRouted(last, pickCopy)
	r.pinLast(last)

	steer := r.chain("steer")
	steer.add(r.dnatBy(steerBypassTo))
	r.pickForRouted(steer, steeredPickCopy)
	steer.add(r.dnatBy(SteerTo))

	clusterIP := r.chain("to-cluster-ip")
	if pods := r.fromPod(); r.config.MasqueradeAll {
		clusterIP.add(r.setMark())
	} else if len(pods) > 0 {
		for _, pod := range pods {
			clusterIP.add(pod, goTo(last.name))
		}
		clusterIP.add(r.setMark())
	}
	clusterIP.add(goTo(last.name))

	// Another node's pod is steered by its own node. It comes here only by a NodePort, and is then an outside client.
	inside := r.chain("from-inside")
	for _, pod := range r.fromInside() {
		inside.add(pod, r.notToNodeAddress(), goTo(steer.name))
	}
	inside.add(goTo(r.ownPods("from-own-pod", goTo(steer.name)).name))

	local := r.chain("to-local-policy")
	local.add(r.destinationIn(Steered), jump(inside.name))
	local.add(goTo(last.name))

	cluster := r.chain("to-cluster-policy")
	cluster.add(r.setMark(), goTo(local.name))

	// The node's source address is the Service address, to which no endpoint could reply.
	node := r.chain("from-node")
	node.add(r.setMark())
	r.redirectFirstDatagram(node)
	node.add(r.destinationIn(Steered), jump(steer.name))
	node.add(goTo(last.name))

	r.dispatch("prerouting", nftables.ChainHookPrerouting, targets{guard: guards.network, clusterIP: clusterIP, local: local, cluster: cluster, other: last})
	r.dispatch("output", nftables.ChainHookOutput, targets{guard: guards.node, clusterIP: node, local: node, cluster: node, other: last, localhost: node})
}

// targets are the chains for each class of destination.
type targets struct {
	guard          *chain // sees all of them first
	clusterIP      *chain
	local, cluster *chain // external addresses and NodePorts, by policy
	localhost      *chain // NodePorts on 127.0.0.1; nil for packets from the network
	other          *chain // the undeclared ports of bound addresses
}

// dispatch makes the nat chains of one hook.
func (r *ruleset) dispatch(hookName string, number *nftables.ChainHook, to targets) {
	nodePorts := r.chain("classify-" + hookName + "-node-ports")
	for _, protocol := range protocols {
		either, local := kubeproxy.NodePorts(protocol)
		nodePorts.add(protocolIs(protocol), r.in(local), goTo(to.local.name))
		nodePorts.add(protocolIs(protocol), r.in(either), goTo(to.cluster.name))
	}
	byDestination := func(c *chain) {
		c.add(jump(to.guard.name))
		r.acceptOthers(c)
		c.add(r.in(kubeproxy.ClusterIP), goTo(to.clusterIP.name))
		c.add(r.in(kubeproxy.LoadBalancerLocal), goTo(to.local.name))
		c.add(r.in(kubeproxy.ExternalIPLocal), goTo(to.local.name))
		c.add(r.in(kubeproxy.LoadBalancer), goTo(to.cluster.name))
		c.add(r.in(kubeproxy.ExternalIP), goTo(to.cluster.name))
		c.add(r.toNodeAddress(), goTo(nodePorts.name))
		if to.localhost != nil && r.servesLocalhost() {
			c.add(r.toLocalhostNodePort(), goTo(to.localhost.name))
		}
		c.add(r.in(kubeproxy.Bound), goTo(to.other.name))
	}

	r.pinEarly(hookName, number, byDestination)
	classify := r.base("classify-"+hookName, nftables.ChainTypeNAT, number, afterDNAT)
	r.tagForHostPorts(hookName, number, classify)
	byDestination(classify)
}

// mostOwnAddresses is how many comparisons with the node's addresses cost less than the lookups that they save.
const mostOwnAddresses = 16

// acceptOthers lets a flow that is no Service's leave after one rule. A frontend's
// address is bound, or the node's own, or else the frontend is in Steered.
func (r *ruleset) acceptOthers(c *chain) {
	own := slices.DeleteFunc(slices.Concat(r.config.Addrs, r.config.NodePortAddrs), func(addr netip.Addr) bool {
		return familyOf(addr) != r.family || addr.IsLoopback()
	})
	slices.SortFunc(own, netip.Addr.Compare)
	own = slices.Compact(own)
	if len(own) == 0 || len(own) > mostOwnAddresses {
		return
	}
	var notOwn clause
	for _, addr := range own {
		notOwn = append(notOwn, r.loadAddr(r.destOffset), compare(expr.CmpOpNeq, addr.AsSlice()))
	}
	notSteered := lookup(Steered)
	notSteered.Invert = true
	c.add(notOwn, inIPSet(r.indexes[kubeproxy.Bound], 1, notInSet), r.loadDestination(), clause{notSteered}, accept)
}

func (f family) notToNodeAddress() clause {
	nodeAddresses := lookup(NodePortAddrs)
	nodeAddresses.Invert = true
	return clause{f.loadAddr(f.destOffset), nodeAddresses}
}
