package netfilter

import (
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// A segment that conntrack calls invalid gets no NAT. Whoever receives it knows no such
// connection and answers with a reset, which the sender believes (kubernetes#74839).
// The rules of this file keep such resets from ending a Service's connections.

// dropInvalid drops an invalid TCP segment for a Service's address and port. That is a client's segment, or the reset
// with which a pod answers an endpoint's segment, if our DNAT has sent the pod's connection to the ClusterIP.
// If the kernel lacks the expression "socket", dropInvalid also drops every invalid reset without ACK that this node sends.
func (r *Ruleset) dropInvalid(network, node *nft.Chain) {
	toFrontend := r.Chain("invalid-to-frontend")
	r.forFrontends(toFrontend, r.DropAs(InvalidSegment))

	network.Add(nft.CtState(expr.CtStateBitINVALID), nft.ProtocolIs(ipvs.TCP), nft.Jump(toFrontend.Name))
	node.Add(nft.CtState(expr.CtStateBitINVALID), nft.ProtocolIs(ipvs.TCP), nft.Jump(toFrontend.Name))
	if r.lacking.socket {
		node.Add(nft.CtState(expr.CtStateBitINVALID), bareReset, r.DropAs(InvalidSegment)) // this node's answer to a segment that dropStraySegments would have dropped
	}
}

// strayChain is in the table only if the kernel has the expression "socket".
const strayChain = "stray-segment"

// dropStraySegments drops an endpoint's invalid segment of a masqueraded connection, before this node answers it with a reset.
// It adds no rule if the kernel lacks the expression "socket".
//
// No rule can ask which connection an invalid segment belongs to. But conntrack adopts an unknown connection at
// any segment without SYN, FIN or RST (tcp_new). So if such a segment is invalid, conntrack already has an entry for it.
// If this node has no socket for the segment, that entry must be a translated connection.
// The chain must run after IPVS, which forwards such segments for keepalived's direct routing.
func (r *Ruleset) dropStraySegments(input *nft.Chain) {
	if r.lacking.socket {
		return
	}
	stray := r.Chain(strayChain)
	stray.Add(hasSocket, nft.Return)
	stray.Add(r.DropAs(InvalidSegment))
	input.Add(nft.CtState(expr.CtStateBitINVALID), nft.TCPFlags(nft.FIN|nft.SYN|nft.RST, 0), nft.Jump(stray.Name))
}

// hasSocket matches a packet for a socket of this node. Its comparison always holds: nft_socket_eval itself ends the rule if it finds no socket.
var hasSocket = nft.Clause{&expr.Socket{Key: expr.SocketKeyTransparent, Register: nft.Register}, nft.Compare(expr.CmpOpLte, []byte{1})}

// bareReset matches the answer to a segment of an unknown connection. The resets
// that refuse or abort a connection have ACK set.
var bareReset = nft.TCPFlags(nft.RST|nft.ACK, nft.RST)
