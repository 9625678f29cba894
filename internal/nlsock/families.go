package nlsock

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// This file has the fixed headers that several of the kernel packages share.

// BeginNetfilter starts a request to a subsystem of NETLINK_NETFILTER.
func (b *Batch) BeginNetfilter(subsystem, msg, flags uint16, family uint8) {
	b.Begin(subsystem<<8|msg, flags, []byte{family, unix.NFNETLINK_V0, 0, 0})
}

// NetfilterAttrs returns what follows a message's struct nfgenmsg.
func NetfilterAttrs(payload []byte) []byte { return Skip(payload, 4) }

// Address is a struct ifaddrmsg, with the address that follows it.
type Address struct {
	Family, Flags, Scope uint8
	Device               uint32
	Prefix               netip.Prefix
}

// BeginAddress starts a request about addresses. A dump leaves the prefix zero.
func (b *Batch) BeginAddress(msgType, flags uint16, a Address) {
	b.Begin(msgType, flags, binary.NativeEndian.AppendUint32([]byte{a.Family, uint8(max(a.Prefix.Bits(), 0)), a.Flags, a.Scope}, a.Device))
	if a.Prefix.IsValid() {
		b.Addr(unix.IFA_LOCAL, a.Prefix.Addr())
	}
}

// DecodeAddress leaves the prefix zero in a family other than IPv4 and IPv6.
func DecodeAddress(payload []byte) (Address, error) {
	if len(payload) < unix.SizeofIfAddrmsg {
		return Address{}, ErrMalformed
	}
	a := Address{Family: payload[0], Flags: payload[2], Scope: payload[3], Device: Uint32(payload[4:])}
	if a.Family != unix.AF_INET && a.Family != unix.AF_INET6 {
		return a, nil
	}
	// Where there is an IFA_LOCAL, IFA_ADDRESS may be the far end of the link.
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
	// Old kernels ignore the device, and one without IPv6 ignores that family.
	return slices.DeleteFunc(all, func(a Address) bool { return a.Device != device || family != unix.AF_UNSPEC && a.Family != family }), err
}

// FindMatch asks nft_compat, over NETLINK_NETFILTER, for a revision of an xtables
// match, and so loads its module. The error is EINVAL without nft_compat, and
// ENOENT or EPROTONOSUPPORT without the match or the revision.
func (c *Client) FindMatch(family uint8, name string, revision uint32) error {
	const nfnlMsgCompatGet = 0
	var b Batch
	b.BeginNetfilter(unix.NFNL_SUBSYS_NFT_COMPAT, nfnlMsgCompatGet, 0, family)
	b.String(unix.NFTA_COMPAT_NAME, name)
	b.BigUint32(unix.NFTA_COMPAT_REV, revision)
	b.BigUint32(unix.NFTA_COMPAT_TYPE, 0) // not a target
	return c.Query(&b, nil)
}
