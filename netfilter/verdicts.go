package netfilter

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// verdicts stops new connections that IPVS must not see. It runs after
// steering, so that an inside client is judged by the ClusterIP.
func (r *ruleset) verdicts() {
	refuse := r.chain("refuse")
	refuse.add(protocolIs(ipvs.TCP), reset)
	if r.family == ipv4 {
		// SCTP retries after "port unreachable", and gives up only on this.
		refuse.add(protocolIs(ipvs.SCTP), unreachable(icmpProtUnreach))
		refuse.add(unreachable(icmpPortUnreach))
	} else {
		refuse.add(unreachable(icmpv6PortUnreach))
	}

	noEndpoints := r.chain("no-endpoints")
	r.steerResetCopies(noEndpoints)
	noEndpoints.add(r.destinationIn(Refused), r.marker(), goTo(refuse.name))
	noEndpoints.add(r.destinationIn(Dropped), r.marker(), drop)
	noEndpoints.add(r.destinationIn(paused), drop)

	declared := r.chain("declared-ports")
	for _, kind := range addressKinds {
		declared.add(r.in(kind), accept)
	}
	declared.add(protocolIs(ipvs.TCP), r.in(kubeproxy.HealthCheck), accept)
	if r.config.HealthzPort != 0 {
		declared.add(protocolIs(ipvs.TCP), portIs(r.config.HealthzPort), accept)
	}
	declared.add(goTo(refuse.name))

	input := r.base("verdict-input", nftables.ChainTypeFilter, nftables.ChainHookInput, beforeFilter)
	input.add(ctState(establishedOrRelated), accept)
	r.untagForHostPorts(input)
	r.acceptOpenDirect(input)
	r.dropDatagramCopies(input)
	input.add(ctState(newOrUntracked), jump(noEndpoints.name))
	r.noteTFTPRequests(input)
	// Not untracked packets: neighbour discovery for a load-balancer address is among them.
	input.add(ctState(expr.CtStateBitNEW), r.in(kubeproxy.Bound), goTo(declared.name))

	output := r.base("verdict-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, beforeOutputIPVS)
	if r.family == ipv4 {
		r.largeDatagrams(output)
	}
	r.redirectLaterDatagrams(output, noEndpoints)
	output.add(ctState(newOrUntracked), goTo(noEndpoints.name))

	r.unscheduled(refuse)
	r.routed(noEndpoints, refuse)
}

// ftpDataPort is a source port for which IPVS never picks a real server.
const ftpDataPort = 20

// unscheduled refuses a packet for a Service's port that IPVS has left alone, as
// for want of a virtual server. It would go on to the node's own sockets.
func (r *ruleset) unscheduled(refuse *chain) {
	left := r.chain("unscheduled")
	r.resume(left)
	left.add(sourcePortIs(ftpDataPort), goTo(refuse.name))
	left.add(r.in(kubeproxy.Bound), goTo(refuse.name))
	// A host-network endpoint may have the very address and port of a frontend.
	left.add(r.marker(), accept)
	left.add(goTo(refuse.name))

	toFrontend := r.chain("unscheduled-to-frontend")
	r.forFrontends(toFrontend, goTo(left.name))
	input := r.base("unscheduled-input", nftables.ChainTypeFilter, nftables.ChainHookInput, afterInputIPVS)
	input.add(ctState(newOrUntracked), goTo(toFrontend.name))
	r.dropStraySegments(input)
	r.restoreLocalhost(input)
}

// smallDatagram is a size that every IPv4 path carries.
const smallDatagram = 576

// largeDatagrams lets the node's own datagrams to a Service be fragmented. Their
// socket saw lo's MTU and set "don't fragment", for which IPVS would refuse them.
// The newest kernels skip such a write; there only ipvs.Device.AllowFragments helps.
// IPv6 has no such flag, and datagrams6.go has its rules.
func (r *ruleset) largeDatagrams(output *chain) {
	toFrontend := r.chain("large-datagram")
	r.forFrontends(toFrontend, allowFragments)

	// A first packet that is steered from another node's address was not routed to lo.
	datagram := r.chain("datagram-output")
	datagram.add(goesOut(loopbackIndex), goTo(toFrontend.name))
	datagram.add(ctStatus(ipsDstNAT), ctState(expr.CtStateBitNEW), goTo(toFrontend.name))
	output.add(protocolIs(ipvs.UDP), longerThan(smallDatagram), jump(datagram.name))
}
