package netfilter

import (
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// A DNAT sends (steers) a flow for a NodePort on 127.0.0.1 to the ClusterIP. The kernel routes no packet with a loopback address
// to or from another host, and IPVS refuses such a packet too. kube-proxy lifts that check for the whole node with
// the sysctl route_localnet, which opened the node's loopback ports to adjacent hosts (CVE-2020-8558).
//
// We leave the sysctl alone. Wherever such a flow's packet is routed, one of the node's other
// addresses stands in for 127.0.0.1. Conntrack and the client's socket see only the real address.

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// localhostStandIn returns the address that stands in for 127.0.0.1, if the node has one.
func (r *Ruleset) localhostStandIn() (netip.Addr, bool) {
	for _, addr := range slices.Concat(r.config.NodePortAddrs, r.config.Addrs) {
		if addr.Is4() && addr.IsGlobalUnicast() {
			return addr, true
		}
	}
	return netip.Addr{}, false
}

func (r *Ruleset) servesLocalhost() bool {
	_, found := r.localhostStandIn()
	return found && r.Family == nft.IPv4 && r.config.LocalhostNodePorts
}

func (r *Ruleset) toLocalhostNodePort() nft.Clause {
	return slices.Concat(r.DestinationIs(localhost), r.DestinationIn(Steered))
}

// hideLocalhost replaces the source 127.0.0.1 of a request to a NodePort with the stand-in address.
// output is a chain of the output hook that runs before DNAT.
func (r *Ruleset) hideLocalhost(output *nft.Chain) {
	if standIn, _ := r.localhostStandIn(); r.servesLocalhost() {
		output.Add(r.toLocalhostNodePort(), r.SourceIs(localhost), r.SetAddr(r.SourceOffset, standIn, nft.AllChecksums))
	}
}

// restoreLocalhost gets the replies from a NodePort on 127.0.0.1 past routing. Conntrack has addressed a reply to 127.0.0.1.
// Before routing, the reply gets the stand-in as its destination. In input, a chain that runs after IPVS, the reply gets 127.0.0.1 again.
func (r *Ruleset) restoreLocalhost(input *nft.Chain) {
	if !r.servesLocalhost() {
		return
	}
	standIn, _ := r.localhostStandIn()
	// The packet may be an ICMP error, so the protocol and the port are taken from its flow.
	ofNodePort := nft.Clause{
		r.LoadAddr(r.DestOffset),
		&expr.Ct{Key: expr.CtKeyPROTOCOL, Register: r.WordsAfterAddr(0)},
		&expr.Ct{Key: expr.CtKeyPROTODST, Register: r.WordsAfterAddr(1)},
		Steered.Lookup(),
	}
	prerouting := r.BaseChain("localhost-prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nft.AfterDNAT)
	prerouting.Add(r.DestinationIs(localhost), nft.NotFromLoopback, nft.IsReply, ofNodePort, r.SetAddr(r.DestOffset, standIn, nft.AllChecksums))
	input.Add(r.SourceIs(localhost), r.DestinationIs(standIn), openedFromLocalhost(), r.SetAddr(r.DestOffset, localhost, nft.AllChecksums))
}

// openedFromLocalhost matches a flow whose original source is 127.0.0.1. It uses the xtables match,
// since nft 1.0 aborts on listing the native key in the form that our library writes.
func openedFromLocalhost() nft.Clause {
	info := &xt.ConntrackMtinfo3{}
	info.MatchFlags = uint16(xt.ConntrackOrigSrc)
	info.OrigSrcAddr = localhost.AsSlice()
	info.OrigSrcMask = net.CIDRMask(localhost.BitLen(), localhost.BitLen())
	return nft.Clause{&expr.Match{Name: "conntrack", Rev: 3, Info: info}}
}
