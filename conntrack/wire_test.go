package conntrack

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

var addrPort = netip.MustParseAddrPort

// udpEntry returns a flow whose destination was translated to backend.
func udpEntry(client netip.AddrPort, destination, backend string) entry {
	return entry{
		orig:  tuple{src: client, dst: addrPort(destination), protocol: unix.IPPROTO_UDP},
		reply: tuple{src: addrPort(backend), dst: client, protocol: unix.IPPROTO_UDP},
	}
}

// putEntry appends the request that creates e, which is also how a dump shows it.
func putEntry(b *nlsock.Batch, e entry) {
	const ipctnlMsgCtNew, ctaTimeout = 0, 7
	family := uint8(unix.AF_INET)
	srcAttr := uint16(nl.CTA_IP_V4_SRC)
	dstAttr := uint16(nl.CTA_IP_V4_DST)
	if e.orig.src.Addr().Is6() {
		family = unix.AF_INET6
		srcAttr = nl.CTA_IP_V6_SRC
		dstAttr = nl.CTA_IP_V6_DST
	}
	b.Begin(unix.NFNL_SUBSYS_CTNETLINK<<8|ipctnlMsgCtNew, unix.NLM_F_CREATE|unix.NLM_F_EXCL, []byte{family, 0, 0, 0})
	putTuple := func(attr uint16, t tuple) {
		b.Nest(attr)
		b.Nest(nl.CTA_TUPLE_IP)
		b.Addr(srcAttr, t.src.Addr())
		b.Addr(dstAttr, t.dst.Addr())
		b.End()
		b.Nest(nl.CTA_TUPLE_PROTO)
		b.Uint8(nl.CTA_PROTO_NUM, t.protocol)
		b.BigUint16(nl.CTA_PROTO_SRC_PORT, t.src.Port())
		b.BigUint16(nl.CTA_PROTO_DST_PORT, t.dst.Port())
		b.End()
		if t.zone != 0 {
			b.BigUint16(ctaTupleZone, t.zone)
		}
		b.End()
	}
	putTuple(nl.CTA_TUPLE_ORIG, e.orig)
	putTuple(nl.CTA_TUPLE_REPLY, e.reply)
	if e.zone != 0 {
		b.BigUint16(nl.CTA_ZONE, e.zone)
	}
	b.BigUint32(ctaTimeout, 600)
}

func encode(e entry) []byte {
	var b nlsock.Batch
	putEntry(&b, e)
	return b.Payload(0)
}

func TestEntriesDecodeWithoutAllocating(t *testing.T) {
	v4 := udpEntry(addrPort("10.244.0.9:4000"), "10.96.0.10:53", "10.244.0.5:5353")
	v6 := udpEntry(addrPort("[fd01::9]:4000"), "[fd00::a]:53", "[fd01::5]:5353")
	v4.zone = 7
	v6.reply.zone = 8
	for _, want := range []entry{v4, v6} {
		payload := encode(want)
		allocs := testing.AllocsPerRun(10, func() {
			if got, err := decodeEntry(payload); err != nil || got != want {
				t.Fatalf("got %+v and %v, want %+v", got, err, want)
			}
		})
		if allocs != 0 {
			t.Errorf("%v allocations for each entry of a scan", allocs)
		}
	}
}
