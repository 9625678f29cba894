package netfilter

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// refuseChain answers a packet with a reset or an ICMP error.
const refuseChain = "refuse"

// verdicts builds the chains that refuse or drop a new connection before IPVS sees it. They do so if the Service has no usable
// endpoint, if no Service declares the port, or if Client.Bypass has paused the virtual server.
// They run after DNAT, so a client that our DNAT has sent to the ClusterIP gets the verdict of the ClusterIP.
func (r *Ruleset) verdicts() {
	refuse := r.Chain(refuseChain)
	refuse.Add(nft.ProtocolIs(ipvs.TCP), nft.Reset)
	if r.Family == nft.IPv4 {
		// An SCTP client retries after "port unreachable", and gives up only on "protocol unreachable".
		refuse.Add(nft.ProtocolIs(ipvs.SCTP), nft.Unreachable(icmpProtUnreach))
		refuse.Add(nft.Unreachable(icmpPortUnreach))
	} else {
		refuse.Add(nft.Unreachable(icmpv6PortUnreach))
	}

	noEndpoints := r.Chain("no-endpoints")
	r.steerResetCopies(noEndpoints)
	r.exemptTargetPorts(noEndpoints)
	marked := r.Chain("no-endpoints-if-listed")
	marked.Add(r.DestinationIn(Refused), r.refuseAs(NoEndpoint))
	marked.Add(r.DestinationIn(Dropped), r.DropAs(NoLocalEndpoint))
	noEndpoints.Add(r.HasMarker(), nft.Jump(marked.Name))
	r.forRanges(noEndpoints, r.rangeIn(Refused), r.refuseAs(NoEndpoint))
	r.forRanges(noEndpoints, r.rangeIn(Dropped), r.DropAs(NoLocalEndpoint))
	r.ForDestinationsIn(noEndpoints, paused, r.DropAs(SchedulerChange))

	declared := r.Chain("declared-ports")
	for _, kind := range addressKinds {
		declared.Add(r.InIPSet(kind), nft.Accept)
	}
	r.forUndeclaredPorts(declared, nft.Accept)
	declared.Add(nft.ProtocolIs(ipvs.TCP), r.InIPSet(kubeproxy.HealthCheck), nft.Accept)
	if r.config.HealthzPort != 0 {
		declared.Add(nft.ProtocolIs(ipvs.TCP), nft.PortIs(r.config.HealthzPort), nft.Accept)
	}
	declared.Add(r.refuseAs(UndeclaredPort))

	input := r.BaseChain("verdict-input", nftables.ChainTypeFilter, nftables.ChainHookInput, nft.BeforeFilter)
	input.Add(nft.CtState(nft.EstablishedOrRelated), nft.Accept)
	r.untagForHostPorts(input)
	r.extend(BeforeRefusal, input)
	r.dropDatagramCopies(input)
	input.Add(nft.CtState(nft.NewOrUntracked), nft.Jump(noEndpoints.Name))
	r.noteTFTPRequests(input)
	// Untracked packets are not refused here: neighbour discovery for a load-balancer address is among them.
	input.Add(nft.CtState(expr.CtStateBitNEW), r.InIPSet(kubeproxy.Bound), nft.GoTo(declared.Name))

	output := r.BaseChain("verdict-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, nft.BeforeOutputIPVS)
	if r.Family == nft.IPv4 {
		r.largeDatagrams(output)
	}
	r.redirectLaterDatagrams(output, noEndpoints)
	ownFlow := r.Chain("verdict-output-new")
	if !r.lacking.ipvsMatch {
		// IPVS sends a packet that it forwards through this hook. Such a packet has had its verdict, unless it is our copy of a reset.
		ownFlow.Add(nft.CtState(expr.CtStateBitNEW), nft.ForwardedByIPVS, nft.Accept)
	}
	ownFlow.Add(nft.GoTo(noEndpoints.Name))
	output.Add(nft.CtState(nft.NewOrUntracked), nft.GoTo(ownFlow.Name))

	r.unscheduled()
	r.routed(noEndpoints)
}

// ftpDataPort is a source port for which IPVS never picks a real server (ip_vs_schedule).
const ftpDataPort = 20

// notSCTPInit matches an SCTP packet that does not begin an association.
var notSCTPInit = append(nft.ProtocolIs(ipvs.SCTP), nft.LoadTransport(nft.Register, sctpChunkTypeOffset, 1), nft.Compare(expr.CmpOpNeq, []byte{sctpInit}))

// unscheduled builds the chains that refuse a packet for a Service's port which IPVS has not forwarded, as when the virtual server is missing.
// Such a packet would otherwise reach the node's own sockets.
func (r *Ruleset) unscheduled() {
	// IPVS picks a real server only for a packet that begins a connection (tcp_conn_schedule, sctp_conn_schedule).
	// Conntrack calls some other packets new too, and those show no fault of the node.
	refuse := r.Chain("refuse-unscheduled")
	refuse.Add(nft.TCPFlags(nft.SYN, 0), r.refuseAs(InvalidSegment))
	refuse.Add(notSCTPInit, r.refuseAs(InvalidSegment))
	refuse.Add(r.refuseAs(NotProgrammed))

	left := r.Chain("unscheduled")
	r.extend(Unscheduled, left)
	left.Add(nft.SourcePortIs(ftpDataPort), r.refuseAs(FTPDataPort))
	left.Add(r.InIPSet(kubeproxy.Bound), nft.GoTo(refuse.Name))
	// A host-network endpoint may have the very address and port of a Service. HasMarker matches each endpoint on this node.
	left.Add(r.HasMarker(), nft.Accept)
	r.forRanges(left, r.inRange(), nft.Accept) // no marker lists the ports of such an endpoint
	left.Add(nft.GoTo(refuse.Name))

	toFrontend := r.Chain("unscheduled-to-frontend")
	r.forFrontends(toFrontend, nft.GoTo(left.Name))
	input := r.BaseChain("unscheduled-input", nftables.ChainTypeFilter, nftables.ChainHookInput, nft.AfterInputIPVS)
	input.Add(nft.CtState(nft.NewOrUntracked), nft.GoTo(toFrontend.Name))
	r.dropStraySegments(input)
	r.restoreLocalhost(input)
}

// The codes of ICMP's and ICMPv6's "destination unreachable".
const (
	icmpProtUnreach   = 2
	icmpPortUnreach   = 3
	icmpv6PortUnreach = 4
)
