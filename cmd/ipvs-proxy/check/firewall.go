package check

import (
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
)

// closedInputChains warns of each nftables input chain that drops Service traffic until the operator adds a rule
// to accept it.
func (r *report) closedInputChains(kernel *node.Kernel) {
	const subject = "input firewall"
	chains, err := kernel.Rules.ClosedInputChains()
	if !r.must(subject, err, "") {
		return
	}
	for _, chain := range chains {
		r.warn(subject, "the chain "+chain+" drops every packet that it does not accept. Service traffic passes this chain under IPVS, but not in kube-proxy's iptables and nftables modes. "+
			"The proxy cannot open the chain. Add rules that accept established connections, the Service range, load-balancer and external IPs, and the NodePort range")
	}
}
