package conntrack

import (
	"fmt"
	"net/netip"

	ct "github.com/ti-mo/conntrack"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// Constants of <linux/netfilter/nfnetlink_conntrack.h> that package nl lacks.
const (
	ctaFilter          = 25
	ctaStatusMask      = 26
	ctaTupleZone       = 3
	ctaFilterOrigFlags = 1

	ctaFilterFlagCtaProtoNum = 1 << 3 // from net/netfilter/nf_internals.h
)

type entry struct {
	status      ct.Status
	orig, reply tuple
	zone        uint16 // set if the zone applies to both directions
}

type tuple struct {
	src, dst netip.AddrPort
	protocol uint8
	zone     uint16 // set if the zone applies to this direction only
}

func (e entry) flow() Flow {
	return Flow{
		Destination: e.orig.dst, Backend: e.reply.src,
		Replied: e.status.SeenReply(), SNAT: e.status.SrcNAT(), DNAT: e.status.DstNAT(),
	}
}

// passes reports whether an entry matches the filter. The kernel filters the dump too,
// but ignores the protocol before Linux 5.8 and the status before Linux 5.15.
func (f Filter) passes(e entry) bool {
	return e.orig.protocol == f.Protocol && (!f.Unreplied || !e.status.SeenReply())
}

// dumpRequest builds a dump that the kernel filters by family, protocol and status. It does not filter by address,
// because ctnetlink_filter_match_tuple inverts the comparison of IPv6 addresses in many kernels (since commit cb8aa9a3affb).
func dumpRequest(filter Filter) *nlsock.Batch {
	family := uint8(unix.AF_INET)
	if filter.IPv6 {
		family = unix.AF_INET6
	}
	var b nlsock.Batch
	b.BeginNetfilter(unix.NFNL_SUBSYS_CTNETLINK, nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, family)
	b.Nest(nl.CTA_TUPLE_ORIG)
	b.Nest(nl.CTA_TUPLE_PROTO)
	b.Uint8(nl.CTA_PROTO_NUM, filter.Protocol)
	b.End()
	b.End()
	b.Nest(ctaFilter)
	b.Uint32(ctaFilterOrigFlags, ctaFilterFlagCtaProtoNum)
	b.End()
	if filter.Unreplied {
		b.BigUint32(nl.CTA_STATUS, 0)
		b.BigUint32(ctaStatusMask, uint32(ct.StatusSeenReply))
	}
	return &b
}

func decodeEntry(payload []byte) (entry, error) {
	var e entry
	for attr, value := range nlsock.Attrs(nlsock.NetfilterAttrs(payload)) {
		switch attr {
		case nl.CTA_TUPLE_ORIG:
			e.orig = decodeTuple(value)
		case nl.CTA_TUPLE_REPLY:
			e.reply = decodeTuple(value)
		case nl.CTA_STATUS:
			e.status = ct.Status(nlsock.BigUint16(nlsock.Skip(value, 2))) // the low 16 of 32 bits hold all the flags that we read
		case nl.CTA_ZONE:
			e.zone = nlsock.BigUint16(value)
		}
	}
	if !e.orig.src.IsValid() || !e.orig.dst.IsValid() || !e.reply.src.IsValid() || !e.reply.dst.IsValid() {
		return entry{}, fmt.Errorf("%w: a conntrack entry without its addresses", nlsock.ErrMalformed)
	}
	return e, nil
}

func decodeTuple(attrs []byte) tuple {
	var (
		t                tuple
		src, dst         netip.Addr
		srcPort, dstPort uint16
	)
	for attr, value := range nlsock.Attrs(nlsock.Find(attrs, nl.CTA_TUPLE_IP)) {
		switch attr {
		case nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC:
			src, _ = netip.AddrFromSlice(value)
		case nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST:
			dst, _ = netip.AddrFromSlice(value)
		}
	}
	for attr, value := range nlsock.Attrs(nlsock.Find(attrs, nl.CTA_TUPLE_PROTO)) {
		switch attr {
		case nl.CTA_PROTO_NUM:
			t.protocol = nlsock.Uint8(value)
		case nl.CTA_PROTO_SRC_PORT:
			srcPort = nlsock.BigUint16(value)
		case nl.CTA_PROTO_DST_PORT:
			dstPort = nlsock.BigUint16(value)
		}
	}
	t.src = netip.AddrPortFrom(src, srcPort)
	t.dst = netip.AddrPortFrom(dst, dstPort)
	t.zone = nlsock.BigUint16(nlsock.Find(attrs, ctaTupleZone))
	return t
}
