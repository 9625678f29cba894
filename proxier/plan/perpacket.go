package plan

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// PerPacket reports whether IPVS picks an endpoint for each datagram to the frontend, and not once for each flow.
func (f *Frontend) PerPacket() bool { return f.Settings.Flags&ipvs.OnePacket != 0 }

// applyPerPacket has each datagram to a UDP frontend balanced anew, if the Service asks for that. Call it once the frontend
// has its Key.Protocol and its final Settings.
//
// Where all datagrams of a socket would reach one endpoint anyway, it reports a problem and changes nothing.
// The flag would only cost the Service its replies.
func (p *planner) applyPerPacket(f *Frontend) {
	if !p.service.Balancing.UDPPerPacket || f.Key.Protocol != ipvs.UDP {
		return
	}
	const ignored = "udp-per-packet is ignored"
	switch {
	case f.Settings.Flags&ipvs.Persistent != 0:
		p.problem("%s: ClientIP affinity keeps a client on one endpoint", ignored)
	case f.Receives:
		p.problem("%s on the external and load-balancer IPs: direct server return keeps a socket on one endpoint", ignored)
	case ipvs.SchedulerHashes(f.Settings.Scheduler):
		p.problem("%s: the scheduler %s keeps a socket on one endpoint; use rr or wrr", ignored, f.Settings.Scheduler)
	case f.Settings.Scheduler != "rr" && f.Settings.Scheduler != "wrr":
		p.problem("%s: the scheduler %s does not pick endpoints in turn, and single datagrams leave no connections for it to count; use rr or wrr", ignored, f.Settings.Scheduler)
	default:
		f.Settings.Flags |= ipvs.OnePacket
	}
}

// checkPerPacket reports the annotation udp-per-packet on a Service that has no UDP port.
func (p *planner) checkPerPacket() {
	hasUDP := slices.ContainsFunc(p.service.Ports, func(port cluster.ServicePort) bool { return port.Protocol == ipvs.UDP }) ||
		slices.ContainsFunc(p.service.Balancing.PortRanges, func(ports cluster.PortRange) bool { return ports.Protocol == ipvs.UDP })
	if p.service.Balancing.UDPPerPacket && !hasUDP {
		p.problem("udp-per-packet has no effect: the Service has no UDP port")
	}
}
