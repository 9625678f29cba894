package nft

import (
	"net/netip"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Family is an IP family, with the lengths and offsets in which the two IP headers differ. All are in bytes.
type Family struct {
	Number                                   nftables.TableFamily
	AddrLen, HeaderLen                       uint32
	SourceOffset, DestOffset, ProtocolOffset uint32
}

// The families. Our own tables are of the first two. Inet is only for reading and editing another program's table: it has no offsets.
var (
	IPv4 = Family{Number: nftables.TableFamilyIPv4, AddrLen: 4, HeaderLen: 20, SourceOffset: 12, DestOffset: 16, ProtocolOffset: 9}
	IPv6 = Family{Number: nftables.TableFamilyIPv6, AddrLen: 16, HeaderLen: 40, SourceOffset: 8, DestOffset: 24, ProtocolOffset: 6}
	Inet = Family{Number: nftables.TableFamilyINet}
)

// Families returns IPv4 and, if asked, IPv6.
func Families(withIPv6 bool) []Family {
	if withIPv6 {
		return []Family{IPv4, IPv6}
	}
	return []Family{IPv4}
}

// FamilyOf returns the family of an address.
func FamilyOf(addr netip.Addr) Family { return FamilyFor(addr.Is6()) }

// FamilyFor returns IPv6 or IPv4.
func FamilyFor(isIPv6 bool) Family {
	if isIPv6 {
		return IPv6
	}
	return IPv4
}

// String returns the name that nft has for the family.
func (f Family) String() string {
	switch f {
	case IPv6:
		return "ip6"
	case Inet:
		return "inet"
	default:
		return "ip"
	}
}

// Table names a table of this family.
func (f Family) Table(name string) *nftables.Table {
	return &nftables.Table{Name: name, Family: f.Number}
}

// AddrType is the type of a set's key, or of a part of one, that holds an address.
func (f Family) AddrType() nftables.SetDatatype {
	if f == IPv6 {
		return nftables.TypeIP6Addr
	}
	return nftables.TypeIPAddr
}

// KeyType is the type of a key that holds an address, a protocol and a port. LoadSource and LoadDestination load such a key.
func (f Family) KeyType() nftables.SetDatatype {
	return nftables.MustConcatSetType(f.AddrType(), nftables.TypeInetProto, nftables.TypeInetService)
}

// FlowKeyType is the type of a key that holds a source address and port, and a destination address and port.
func (f Family) FlowKeyType() nftables.SetDatatype {
	return nftables.MustConcatSetType(f.AddrType(), nftables.TypeInetService, f.AddrType(), nftables.TypeInetService)
}

// ICMP returns the protocol number of ICMP or of ICMPv6.
func (f Family) ICMP() ipvs.Protocol {
	if f == IPv6 {
		return unix.IPPROTO_ICMPV6
	}
	return unix.IPPROTO_ICMP
}
