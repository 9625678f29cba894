package netfilter

import (
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// A TFTP server answers from a new port. If the operator has attached conntrack's helper to the request,
// that answer is an expected flow. The helper gives it the Service's address as its source, but only if
// the request's flow has a NAT flag, and IPVS sets none. So where a request has neither SNAT nor DNAT, these rules
// give the answer the Service's address. Without the helper no flow is expected, and the rules change no packet.

// tftpRequests maps a client's address and port to the address to which it has just sent a request.
func tftpRequests(f nft.Family) nft.DynamicSet {
	key := nftables.MustConcatSetType(f.AddrType(), nftables.TypeInetService)
	return nft.DynamicSet{Name: "tftp-requests", Key: key, Data: f.AddrType(), Size: 4096, Timeout: 5 * time.Second}
}

// noteTFTPRequests adds rules that note in tftpRequests each request to a Service that gets no NAT.
// input is a chain of the input hook that runs before IPVS.
// Even a repeated request is new to conntrack there, because no reply ever comes from the request's port.
func (r *Ruleset) noteTFTPRequests(input *nft.Chain) {
	client := nft.Clause{r.LoadAddr(r.SourceOffset), nft.LoadSourcePort(r.WordsAfterAddr(0))}
	service := r.LoadAddr(r.DestOffset)
	service.DestRegister = r.WordsAfterAddr(1)
	note := r.Chain("note-tftp-request")
	// Delete first, because an update would keep the old address.
	note.Add(client, tftpRequests(r.Family).DeleteFromMap())
	note.Add(client, nft.Clause{service}, tftpRequests(r.Family).Put(service.DestRegister))

	request := r.Chain("tftp-request")
	request.Add(nft.Marked(r.masqueradeBit()), nft.Return)
	request.Add(nft.CtStatus(nft.StatusSrcNAT|nft.StatusDstNAT), nft.Return)
	r.forFrontends(request, nft.GoTo(note.Name))
	input.Add(isTFTPRequest(), nft.Jump(request.Name))
}

// translateTFTPAnswers adds a rule that gives a TFTP server's answer the Service's address as its source.
// postrouting is a nat chain. Like conntrack's helper, the rule expects one answer to each request.
func (r *Ruleset) translateTFTPAnswers(postrouting *nft.Chain) {
	service := r.WordsAfterAddr(1)
	client := nft.Clause{r.LoadAddr(r.DestOffset), nft.LoadPort(r.WordsAfterAddr(0))}
	snat := nft.Clause{&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(r.Number), RegAddrMin: service}}
	postrouting.Add(nft.CtStatus(nft.StatusExpected), nft.ProtocolIs(ipvs.UDP), client, tftpRequests(r.Family).PopFromMap(service), snat)
}

// isTFTPRequest matches a datagram that starts with the opcode RRQ or WRQ and a file name.
// STUN's binding request has the same first two bytes, but the third is nearly always zero.
func isTFTPRequest() nft.Clause {
	const opcodeOffset, nameOffset = 8, 10
	const read, write = 1, 2
	return slices.Concat(
		nft.ProtocolIs(ipvs.UDP),
		nft.Clause{nft.LoadTransport(nft.Register, opcodeOffset, 2), nft.Compare(expr.CmpOpGte, []byte{0, read}), nft.Compare(expr.CmpOpLte, []byte{0, write})},
		nft.Clause{nft.LoadTransport(nft.Register, nameOffset, 1), nft.Compare(expr.CmpOpNeq, []byte{0})},
	)
}
