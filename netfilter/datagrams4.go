package netfilter

import (
	"encoding/binary"

	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// smallDatagram is a size that every IPv4 path carries.
const smallDatagram = 576

// largeDatagrams clears "don't fragment" on the node's own large IPv4 datagrams to a Service. Their socket sets
// that flag because the datagram fits lo's MTU. IPVS then refuses a datagram that is too large for the path
// to the real server (ensure_mtu_is_adequate).
//
// The newest kernels ignore a rule's write to that flag. There, only ipvs.Device.AllowFragments helps.
// IPv6 has no such flag, and datagrams6.go has its rules.
func (r *Ruleset) largeDatagrams(output *nft.Chain) {
	toFrontend := r.Chain("large-datagram")
	r.forFrontends(toFrontend, allowFragments)

	// A first packet for another node's address was not routed to lo, although our DNAT has since sent it to the ClusterIP.
	datagram := r.Chain("datagram-output")
	datagram.Add(nft.GoesOut(nft.LoopbackIndex), nft.GoTo(toFrontend.Name))
	datagram.Add(nft.CtStatus(nft.StatusDstNAT), nft.CtState(expr.CtStateBitNEW), nft.GoTo(toFrontend.Name))
	output.Add(nft.ProtocolIs(ipvs.UDP), longerThan(smallDatagram), nft.Jump(datagram.Name))
}

// The fields of an IPv4 header.
const (
	ipLengthOffset   = 2
	ipFragmentOffset = 6
	ipDontFragment   = 0x4000
)

// longerThan matches an IPv4 packet by its total length.
func longerThan(bytes uint16) nft.Clause {
	return nft.Clause{
		&expr.Payload{DestRegister: nft.Register, Base: expr.PayloadBaseNetworkHeader, Offset: ipLengthOffset, Len: 2},
		nft.Compare(expr.CmpOpGt, binary.BigEndian.AppendUint16(nil, bytes)),
	}
}

// allowFragments clears an IPv4 packet's "don't fragment" flag.
var allowFragments = nft.Clause{
	&expr.Payload{DestRegister: nft.Register, Base: expr.PayloadBaseNetworkHeader, Offset: ipFragmentOffset, Len: 2},
	nft.MaskAndFlip(binary.BigEndian.AppendUint16(nil, ^uint16(ipDontFragment)), []byte{0, 0}),
	&expr.Payload{
		OperationType: expr.PayloadWrite, SourceRegister: nft.Register, Base: expr.PayloadBaseNetworkHeader, Offset: ipFragmentOffset, Len: 2,
		CsumType: expr.CsumTypeInet, CsumOffset: nft.IPChecksumOffset,
	},
}
