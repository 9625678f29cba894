package netfilter

import (
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"
)

// A NodePort on 127.0.0.1 is a steered frontend. The kernel routes no packet with a loopback address
// to or from another host, and IPVS refuses one too. kube-proxy lifts that check for the whole node with
// the sysctl route_localnet, which opened the node's loopback ports to its neighbours (CVE-2020-8558).
//
// We leave the sysctl alone. Wherever such a flow's packet is routed, one of the node's other
// addresses stands in for 127.0.0.1. Conntrack and the client's socket see only the real address.

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// localhostStandIn returns the address that stands in for 127.0.0.1, if the node has one.
func (r *ruleset) localhostStandIn() (netip.Addr, bool) {
	for _, addr := range slices.Concat(r.config.NodePortAddrs, r.config.Addrs) {
		if addr.Is4() && addr.IsGlobalUnicast() {
			return addr, true
		}
	}
	return netip.Addr{}, false
}

func (r *ruleset) servesLocalhost() bool {
	_, found := r.localhostStandIn()
	return found && r.family == ipv4 && r.config.LocalhostNodePorts
}

func (r *ruleset) toLocalhostNodePort() clause {
	return slices.Concat(r.destinationIs(localhost), r.destinationIn(Steered))
}

// hideLocalhost gives a request the stand-in as its source, in a chain of the output hook that runs before DNAT.
func (r *ruleset) hideLocalhost(output *chain) {
	if standIn, _ := r.localhostStandIn(); r.servesLocalhost() {
		output.add(r.toLocalhostNodePort(), r.sourceIs(localhost), r.translateAddr(r.sourceOffset, standIn))
	}
}

// restoreLocalhost gets a reply past routing. Conntrack has addressed it to 127.0.0.1 by then, so it
// gets the stand-in as its destination, and 127.0.0.1 again in a chain of the input hook that runs after IPVS.
func (r *ruleset) restoreLocalhost(input *chain) {
	if !r.servesLocalhost() {
		return
	}
	standIn, _ := r.localhostStandIn()
	// The packet may be an ICMP error, so the protocol and the port are taken from its flow.
	ofNodePort := clause{
		r.loadAddr(r.destOffset),
		&expr.Ct{Key: expr.CtKeyPROTOCOL, Register: r.wordsAfterAddr(0)},
		&expr.Ct{Key: expr.CtKeyPROTODST, Register: r.wordsAfterAddr(1)},
		lookup(Steered),
	}
	prerouting := r.base("localhost-prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, afterDNAT)
	prerouting.add(r.destinationIs(localhost), notFromLoopback, isReply, ofNodePort, r.translateAddr(r.destOffset, standIn))
	input.add(r.sourceIs(localhost), r.destinationIs(standIn), openedFromLocalhost(), r.translateAddr(r.destOffset, localhost))
}

// openedFromLocalhost matches by the flow's original source. It uses the xtables match,
// since nft 1.0 aborts on listing the native key in the form that our library writes.
func openedFromLocalhost() clause {
	info := &xt.ConntrackMtinfo3{}
	info.MatchFlags = uint16(xt.ConntrackOrigSrc)
	info.OrigSrcAddr = localhost.AsSlice()
	info.OrigSrcMask = net.CIDRMask(localhost.BitLen(), localhost.BitLen())
	return clause{&expr.Match{Name: "conntrack", Rev: 3, Info: info}}
}

var notFromLoopback = clause{&expr.Meta{Key: expr.MetaKeyIIF, Register: register}, compare(expr.CmpOpNeq, native32(loopbackIndex))}

func (f family) sourceIs(addr netip.Addr) clause {
	return clause{f.loadAddr(f.sourceOffset), compare(expr.CmpOpEq, addr.AsSlice())}
}

// translateAddr rewrites an IPv4 address without NAT, and mends the checksums of IP and of the transport.
func (f family) translateAddr(offset uint32, addr netip.Addr) clause {
	field := overwrite(f.loadAddr(offset))
	field.CsumType = expr.CsumTypeInet
	field.CsumOffset = ipChecksumOffset
	field.CsumFlags = unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR
	return clause{&expr.Immediate{Register: register, Data: addr.AsSlice()}, field}
}
