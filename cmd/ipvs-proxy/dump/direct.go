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
