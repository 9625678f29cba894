package netfilter

import (
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// A TFTP server answers from a new port. If the operator has attached conntrack's helper to the request,
// that answer is an expected flow. The helper gives it the Service's address as its source, but only if
// the request's flow has a NAT flag, and IPVS sets none. So where a request is neither masqueraded nor
// steered, these rules do that. Without the helper no flow is expected, and they change no packet.

// tftpRequests maps a client's address and port to the address to which it has just sent a request.
func (f family) tftpRequests() dynamicSet {
	key := nftables.MustConcatSetType(f.addrType(), nftables.TypeInetService)
	return dynamicSet{name: "tftp-requests", key: key, data: f.addrType(), size: 4096, timeout: 5 * time.Second}
}

// noteTFTPRequests takes a chain of the input hook that runs before IPVS. Every request
// is new to conntrack there, even a repeated one, since its port never gets a reply.
func (r *ruleset) noteTFTPRequests(input *chain) {
	client := clause{r.loadAddr(r.sourceOffset), loadSourcePort(r.wordsAfterAddr(0))}
	service := r.loadAddr(r.destOffset)
	service.DestRegister = r.wordsAfterAddr(1)
	note := r.chain("note-tftp-request")
	// An update would keep the old address.
	note.add(client, r.tftpRequests().deleteFromMap())
	note.add(client, clause{service}, r.tftpRequests().put(service.DestRegister))

	request := r.chain("tftp-request")
	request.add(marked(r.bit()), returnVerdict)
	request.add(ctStatus(ipsSrcNAT|ipsDstNAT), returnVerdict)
	r.forFrontends(request, goTo(note.name))
	input.add(isTFTPRequest(), jump(request.name))
}

// translateTFTPAnswers takes a nat chain of the postrouting hook. Like the helper, it expects one answer to a request.
func (r *ruleset) translateTFTPAnswers(postrouting *chain) {
	service := r.wordsAfterAddr(1)
	client := clause{r.loadAddr(r.destOffset), loadPort(r.wordsAfterAddr(0))}
	snat := clause{&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(r.nft), RegAddrMin: service}}
	postrouting.add(ctStatus(ipsExpected), protocolIs(ipvs.UDP), client, r.tftpRequests().popFromMap(service), snat)
}

// ipsSrcNAT is the bit of a flow's status which says that a rule changed its source.
const ipsSrcNAT = 1 << 4

// isTFTPRequest matches a datagram that starts with the opcode RRQ or WRQ and a file name.
// STUN's binding request has the same first two bytes, but the third is nearly always zero.
func isTFTPRequest() clause {
	const opcodeOffset, nameOffset = 8, 10
	const read, write = 1, 2
	return slices.Concat(
		protocolIs(ipvs.UDP),
		clause{loadTransport(register, opcodeOffset, 2), compare(expr.CmpOpGte, []byte{0, read}), compare(expr.CmpOpLte, []byte{0, write})},
		clause{loadTransport(register, nameOffset, 1), compare(expr.CmpOpNeq, []byte{0})},
	)
}
