package ipset

import (
	"fmt"
	"math"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// Constants of <linux/netfilter/ipset/ip_set.h> that package nl lacks.
const (
	cmdGetByName = 14
	attrIndex    = 11
	// protocolWithIndex is the first protocol version that has cmdGetByName and attrIndex. It came with Linux 5.0.
	protocolWithIndex = 7
)

const (
	netOrder = unix.NLA_F_NET_BYTEORDER

	// revision is the oldest revision of each set type that has all the features we use. We avoid newer
	// revisions because the ipset program refuses to touch a set whose revision it does not know.
	revision = 1
)

// begin starts a request. We never set NLM_F_EXCL, so adding an existing entry
// and deleting a missing entry both succeed.
func begin(b *nlsock.Batch, cmd, flags uint16) {
	b.BeginNetfilter(unix.NFNL_SUBSYS_IPSET, cmd, flags, unix.AF_INET)
	if cmd == cmdGetByName {
		b.Uint8(nl.IPSET_ATTR_PROTOCOL, protocolWithIndex)
	} else {
		b.Uint8(nl.IPSET_ATTR_PROTOCOL, nl.IPSET_PROTOCOL)
	}
}

// request builds one command on a set.
func request(cmd, flags uint16, name string) *nlsock.Batch {
	var b nlsock.Batch
	begin(&b, cmd, flags)
	b.String(nl.IPSET_ATTR_SETNAME, name)
	return &b
}

func createRequest(s Set, hashSize, maxElem uint32) *nlsock.Batch {
	b := request(nl.IPSET_CMD_CREATE, unix.NLM_F_CREATE, s.Name)
	b.String(nl.IPSET_ATTR_TYPENAME, s.Type.String())
	b.Uint8(nl.IPSET_ATTR_REVISION, revision)
	b.Uint8(nl.IPSET_ATTR_FAMILY, s.header().family)
	b.Nest(nl.IPSET_ATTR_DATA)
	if s.Type == BitmapPort {
		b.BigUint16(nl.IPSET_ATTR_PORT|netOrder, 0)
		b.BigUint16(nl.IPSET_ATTR_PORT_TO|netOrder, math.MaxUint16)
	} else {
		b.BigUint32(nl.IPSET_ATTR_HASHSIZE|netOrder, hashSize)
		b.BigUint32(nl.IPSET_ATTR_MAXELEM|netOrder, maxElem)
	}
	b.End()
	return b
}

// putEntry appends a request to add, delete or test an entry. For an invalid entry, it records the error with b.Reject.
func putEntry(b *nlsock.Batch, cmd uint16, s Set, e Entry) {
	if err := s.ValidateEntry(e); err != nil {
		b.Reject(err)
		return
	}
	begin(b, cmd, 0)
	b.String(nl.IPSET_ATTR_SETNAME, s.Name)
	b.Nest(nl.IPSET_ATTR_DATA)
	if s.Type.hasAddr() {
		putAddr(b, nl.IPSET_ATTR_IP, e.Addr)
	}
	if s.Type.hasPort() {
		b.BigUint16(nl.IPSET_ATTR_PORT|netOrder, e.Port)
	}
	if s.Type.hasProtocol() {
		b.Uint8(nl.IPSET_ATTR_PROTO, e.Protocol)
	}
	if s.Type.hasSource() {
		putAddr(b, nl.IPSET_ATTR_IP2, e.Source.Addr())
	}
	if s.Type == HashIPPortNet {
		b.Uint8(nl.IPSET_ATTR_CIDR2, uint8(e.Source.Bits()))
	}
	b.End()
}

func putAddr(b *nlsock.Batch, attr uint16, addr netip.Addr) {
	b.Nest(attr)
	if addr.Is4() {
		b.Addr(nl.IPSET_ATTR_IPADDR_IPV4|netOrder, addr)
	} else {
		b.Addr(nl.IPSET_ATTR_IPADDR_IPV6|netOrder, addr)
	}
	b.End()
}

// decodeEntry reads the content of the attribute IPSET_ATTR_DATA.
func decodeEntry(t Type, data []byte) (Entry, error) {
	var (
		e      Entry
		source netip.Addr
		bits   int
	)
	for attr, value := range nlsock.Attrs(data) {
		switch attr {
		case nl.IPSET_ATTR_IP:
			e.Addr = decodeAddr(value)
		case nl.IPSET_ATTR_PORT:
			e.Port = nlsock.BigUint16(value)
		case nl.IPSET_ATTR_PROTO:
			e.Protocol = nlsock.Uint8(value)
		case nl.IPSET_ATTR_IP2:
			source = decodeAddr(value)
		case nl.IPSET_ATTR_CIDR2:
			bits = int(nlsock.Uint8(value))
		}
	}
	if t == HashIPPortIP {
		bits = source.BitLen()
	}
	if t.hasSource() {
		e.Source = netip.PrefixFrom(source, bits)
	}
	if t.hasAddr() != e.Addr.IsValid() || t.hasSource() != e.Source.IsValid() {
		return Entry{}, fmt.Errorf("%w: not a %s entry", nlsock.ErrMalformed, t)
	}
	return e, nil
}

func decodeAddr(nested []byte) (addr netip.Addr) {
	for attr, value := range nlsock.Attrs(nested) {
		if attr == nl.IPSET_ATTR_IPADDR_IPV4 || attr == nl.IPSET_ATTR_IPADDR_IPV6 {
			addr, _ = netip.AddrFromSlice(value)
		}
	}
	return addr
}

// A header is a set's type and IP family. Two sets with equal headers can hold the same entries.
type header struct {
	typeName string
	family   uint8
}

func (s Set) header() header {
	switch {
	case s.Type == BitmapPort:
		return header{s.Type.String(), unix.NFPROTO_UNSPEC}
	case s.IPv6:
		return header{s.Type.String(), unix.NFPROTO_IPV6}
	}
	return header{s.Type.String(), unix.NFPROTO_IPV4}
}

func (s header) String() string {
	switch s.family {
	case unix.NFPROTO_IPV4:
		return s.typeName + " (IPv4)"
	case unix.NFPROTO_IPV6:
		return s.typeName + " (IPv6)"
	}
	return s.typeName
}

// decodeHeader reads a set's type and family from a reply. If the reply has no header, typeName is empty.
func decodeHeader(attrs []byte) header {
	return header{nlsock.String(nlsock.Find(attrs, nl.IPSET_ATTR_TYPENAME)), nlsock.Uint8(nlsock.Find(attrs, nl.IPSET_ATTR_FAMILY))}
}
