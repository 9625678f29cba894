package netfilter

import (
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// A segment that conntrack calls invalid gets no NAT. Whoever receives it knows no such
// connection and answers with a reset, which the sender believes (kubernetes#74839).
// The rules of this file keep that from a Service's connections.

// dropInvalid drops an invalid segment for a frontend. That is a client's segment, or
// the reset with which a steered pod answers an endpoint's segment.
func (r *ruleset) dropInvalid(network, node *chain) {
	toFrontend := r.chain("invalid-to-frontend")
	r.forFrontends(toFrontend, drop)

	network.add(ctState(expr.CtStateBitINVALID), protocolIs(ipvs.TCP), jump(toFrontend.name))
	node.add(ctState(expr.CtStateBitINVALID), protocolIs(ipvs.TCP), jump(toFrontend.name))
	if r.lacking.socket {
		node.add(ctState(expr.CtStateBitINVALID), bareReset, drop) // the answer to what dropStraySegments would drop
	}
}

// strayChain is in the table only if the kernel has the expression "socket".
const strayChain = "stray-segment"

// dropStraySegments drops an endpoint's invalid segment of a masqueraded connection, before this node answers it.
//
// No rule can ask which connection an invalid segment belongs to. But conntrack takes up an unknown
// connection at any segment without SYN, FIN or RST. So if such a segment is invalid, conntrack has an
// entry for it. If this node has no socket for it either, that entry translates the connection.
// The chain must run after IPVS, which forwards such segments for keepalived's direct routing.
func (r *ruleset) dropStraySegments(input *chain) {
	if r.lacking.socket {
		return
	}
	stray := r.chain(strayChain)
	stray.add(hasSocket, returnVerdict)
	stray.add(drop)
	input.add(ctState(expr.CtStateBitINVALID), tcpFlags(finFlag|tcpSYN|tcpRST, 0), jump(stray.name))
}

const finFlag = 0x01

// hasSocket compares in a way that always holds: the expression itself ends the rule if it finds no socket.
var hasSocket = clause{&expr.Socket{Key: expr.SocketKeyTransparent, Register: register}, compare(expr.CmpOpLte, []byte{1})}
