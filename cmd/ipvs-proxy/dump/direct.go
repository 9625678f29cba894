package dump

import (
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file has what the dump says about the way to forward: by NAT, or by direct server return.

// forwardingRemarks returns the table's remarks on how a frontend (one address and port of a Service) forwards. NAT needs no
// remark.
func forwardingRemarks(f *plan.Frontend) []string {
	if f.Direct {
		return []string{"direct"}
	}
	return nil
}

// forwardingProblems says why this node uses NAT for a Service that asks for direct server return.
func forwardingProblems(p *plan.Plan) []string { return p.NotDirect }

// describeForwarding ends the sentence "A connection goes to an endpoint" with how the connection gets there.
func describeForwarding(path plan.Path) string {
	switch {
	case path.Direct:
		return ", by tunnel if that is on another node; it sees the client's own address, and replies directly"
	case path.Masqueraded:
		return ", which sees this node's address as the source"
	default:
		return ", which sees the client's own address"
	}
}

// withoutForwarding clears how a path forwards. Two paths that both reach no endpoint then compare equal.
func withoutForwarding(path plan.Path) plan.Path {
	path.Masqueraded = false
	path.Direct = false
	return path
}

// addDevices adds the tunnel devices that the proxy would create or mend.
func (d *differences) addDevices(writes *proxier.Writes) {
	for _, name := range writes.Devices {
		d.addForNode(wrong, "tunnel device "+name)
	}
}

// assumeForwarding copies the running proxy's --direct-forwarding into want, unless the dump was given that flag.
func (p *proxyClient) assumeForwarding(want *settings, running settings) {
	if !hasFlag(p.flags, "direct-forwarding") {
		want.Plan.DirectForwarding = running.Plan.DirectForwarding
	}
}
