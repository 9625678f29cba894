package nlsock

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Address is a struct ifaddrmsg, with the address that follows it.
type Address struct {
	Family, Flags, Scope uint8
	Device               uint32
	Prefix               netip.Prefix
}

// BeginAddress starts a request about addresses. For a dump, pass a zero Prefix.
func (b *Batch) BeginAddress(msgType, flags uint16, a Address) {
	b.Begin(msgType, flags, binary.NativeEndian.AppendUint32([]byte{a.Family, uint8(max(a.Prefix.Bits(), 0)), a.Flags, a.Scope}, a.Device))
	if a.Prefix.IsValid() {
		b.Addr(unix.IFA_LOCAL, a.Prefix.Addr())
	}
}

// deprecatedForever is a struct ifa_cacheinfo with a preferred lifetime of 0 and an endless valid lifetime.
var deprecatedForever = []byte{4: 0xff, 0xff, 0xff, 0xff, 15: 0}

// AddAddress appends a request that adds an address to a device. An IPv4 address gets scope4 as its scope. An IPv6
// address cannot be given a scope, so it is deprecated to keep it from being the source of other traffic. An IPv6
// address also skips duplicate address detection, because every node holds the same address.
func (b *Batch) AddAddress(flags uint16, device uint32, prefix netip.Prefix, scope4 uint8) {
	address := Address{Family: AddressFamily(prefix.Addr()), Device: device, Prefix: prefix}
	if prefix.Addr().Is4() {
		address.Scope = scope4
		b.BeginAddress(unix.RTM_NEWADDR, flags, address)
		return
	}
	address.Flags = unix.IFA_F_NODAD
	b.BeginAddress(unix.RTM_NEWADDR, flags, address)
	b.Bytes(unix.IFA_CACHEINFO, deprecatedForever)
}

// DecodeAddress decodes the payload of an RTM_NEWADDR or RTM_DELADDR. For a family other than IPv4 and IPv6, Prefix is zero.
func DecodeAddress(payload []byte) (Address, error) {
	if len(payload) < unix.SizeofIfAddrmsg {
		return Address{}, ErrMalformed
	}
	a := Address{Family: payload[0], Flags: payload[2], Scope: payload[3], Device: Uint32(payload[4:])}
	if a.Family != unix.AF_INET && a.Family != unix.AF_INET6 {
		return a, nil
	}
	// Prefer IFA_LOCAL. When both attributes are present, IFA_ADDRESS may be the peer's address.
	attrs := payload[unix.SizeofIfAddrmsg:]
	raw := Find(attrs, unix.IFA_LOCAL)
	if raw == nil {
		raw = Find(attrs, unix.IFA_ADDRESS)
	}
	addr, _ := netip.AddrFromSlice(raw)
	a.Prefix = netip.PrefixFrom(addr, int(payload[1]))
	if !a.Prefix.IsValid() || addr.Is4() != (a.Family == unix.AF_INET) {
		return Address{}, ErrMalformed
	}
	return a, nil
}

// Addresses lists a device's addresses of one family, or of all for AF_UNSPEC.
func (c *Client) Addresses(device uint32, family uint8) ([]Address, error) {
	var b Batch
	b.BeginAddress(unix.RTM_GETADDR, unix.NLM_F_DUMP, Address{Family: family, Device: device})
	all, err := Collect(c, &b, DecodeAddress)
	// Filter again here. Before Linux 4.20 the kernel ignores the request's device.
	// A kernel without IPv6 answers a request for IPv6 with the addresses of other families.
	return slices.DeleteFunc(all, func(a Address) bool { return a.Device != device || family != unix.AF_UNSPEC && a.Family != family }), err
}

// AddressFamily returns AF_INET for an IPv4 address, and AF_INET6 for any other.
func AddressFamily(addr netip.Addr) uint8 {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

// HostPrefix returns addr as a /32 or a /128.
func HostPrefix(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }
