package netfilter

import (
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// An endpoint that does not listen on its port answers a SYN with a reset, as after a wrong targetPort. We only count that.
//
// If a flow's first reply is a reset, conntrack deletes the flow at once (nf_conntrack_tcp_packet). The reset is then
// the only packet whose flow is dying and was never assured. So a connection that succeeds needs no rule to be told apart.

// countEndpointResets adds the rules that count a reset as RefusedByEndpoint, if its flow is for a frontend (an address, protocol and port of a Service).
// network and node are the guard's base chains. The reset goes on unchanged, but for its priority, which becomes zero.
//
// A reset shows nothing of its Service, and an ipset can be matched only against a packet. So the rules write the flow's original
// addresses into the reset, and afterwards restore it from the flow's reply tuple. That tuple is what conntrack has just read from the packet.
func (r *Ruleset) countEndpointResets(network, node *nft.Chain) {
	if r.lacking.counting != nil {
		return
	}
	source := r.LoadAddr(r.SourceOffset)
	count := r.Chain("count-endpoint-reset")
	count.Add(writeFromFlow(*source, expr.CtKeySRC, originalTuple), r.countAs(RefusedByEndpoint))
	count.Add(writeFromFlow(*source, expr.CtKeySRC, replyTuple), nft.ChangePriority(0))

	toFrontend := r.Chain("endpoint-reset-if-frontend")
	r.forFrontends(toFrontend, nft.GoTo(count.Name))

	address := r.LoadAddr(r.DestOffset)
	port := nft.LoadPort(0)
	reset := r.Chain("endpoint-reset")
	reset.Add(writeFromFlow(*address, expr.CtKeyDST, originalTuple), writeFromFlow(*port, expr.CtKeyPROTODST, originalTuple), nft.Jump(toFrontend.Name))
	reset.Add(writeFromFlow(*address, expr.CtKeyDST, replyTuple), writeFromFlow(*port, expr.CtKeyPROTODST, replyTuple))

	neverOpened := nft.StatusIs(nft.StatusDying|nft.StatusAssured, nft.StatusDying)
	// A reset that comes in on lo was counted in the output hook, and NAT has changed its addresses since.
	network.Add(neverOpened, nft.IsReply, nft.AnyReset, nft.NotFromLoopback, nft.Jump(reset.Name))
	node.Add(neverOpened, nft.IsReply, nft.AnyReset, nft.Jump(reset.Name))
}
