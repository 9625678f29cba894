package plan

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// A flowtable translates only a flow that has a DNAT, and IPVS sets none. So under the annotation offload, a flow to the ClusterIP
// is first translated to another port of that address, and a pool picks its endpoint (pools.go). A flow that is steered to the
// ClusterIP has a DNAT already.
//
// No other address is translated. There the other port could belong to another Service, or to a program of the node.

// OffloadAfter is the number of packets after which a flow counts as long. Offloading a flow costs about as much as one packet.
const OffloadAfter = 32

// tftpPort needs rules that match the port after DNAT (netfilter/tftp.go).
const tftpPort = 69

// offloadPort returns the port to which a ClusterIP's port is translated. No two ports get the same, so IPVS tells their connections apart.
func offloadPort(port uint16) uint16 { return port ^ 0x8000 }

// applyOffload decides which frontends of one port offload their long flows. The ClusterIP, if it has a frontend, is the first.
// It must run before the frontends get their pools.
func (p *planner) applyOffload(frontends []Frontend) {
	if !p.service.Balancing.Offload || len(frontends) == 0 || frontends[0].Kind != ClusterIP {
		return
	}
	clusterIP := &frontends[0]
	if !p.canOffload(clusterIP) {
		return
	}
	clusterIP.Offloads = true
	if clusterIP.Verdict == Forward {
		clusterIP.TargetPort = offloadPort(clusterIP.Port.Port)
	}
	for i := range frontends {
		f := &frontends[i]
		if f.SteerTo == clusterIP.Key.Addr && !f.Receives && f.Key.Addr.Addr() != localhost {
			f.Offloads = true
		}
	}
}

// canOffload reports whether a ClusterIP's flows can be offloaded. If not, it reports a problem.
func (p *planner) canOffload(f *Frontend) bool {
	const ignored = "offload is ignored"
	port := f.Port
	other := offloadPort(port.Port)
	isOther := func(r cluster.PortRange) bool { return r.Contains(port.Protocol, other) }
	switch {
	case p.node.OffloadFault != "":
		p.problem("%s on nodes where %s", ignored, p.node.OffloadFault)
	case p.service.AffinitySeconds != 0:
		p.problem("%s under ClientIP affinity: IPVS would forget a client whose packets it does not see", ignored)
	case len(f.Ranges) > 0:
		p.problem("%s for the port ranges", ignored)
	case port.Protocol == ipvs.SCTP:
		p.problem("%s for SCTP: a flowtable supports only TCP and UDP", ignored)
	case f.PerPacket():
		p.problem("%s for UDP: with udp-per-packet, each datagram is a separate flow", ignored)
	case port.Protocol == ipvs.UDP && port.Port == tftpPort:
		p.problem("%s for port %d/UDP: a TFTP server answers from another port", ignored, tftpPort)
	case other == 0:
		p.problem("%s for port %d/%s: offload does not support this port number, so use any other port", ignored, port.Port, port.Protocol)
	case slices.ContainsFunc(p.service.DeclaredPorts(), isOther) || slices.ContainsFunc(p.service.Balancing.PortRanges, isOther):
		p.problem("%s for port %d/%s: offload needs port %d of the ClusterIP, but the Service uses that port", ignored, port.Port, port.Protocol, other)
	default:
		return true
	}
	return false
}
