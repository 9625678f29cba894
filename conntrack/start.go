package conntrack

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// Start returns the time at which a flow began. src and dst may come from the flow's original tuple or from its reply
// tuple. The time is zero if the flow has no entry, or if net.netfilter.nf_conntrack_timestamp was off when the flow
// began.
func (c *Client) Start(protocol uint8, src, dst netip.AddrPort) (start time.Time, err error) {
	family := uint8(unix.AF_INET)
	srcAttr := uint16(nl.CTA_IP_V4_SRC)
	dstAttr := uint16(nl.CTA_IP_V4_DST)
	if src.Addr().Is6() {
		family = unix.AF_INET6
		srcAttr = nl.CTA_IP_V6_SRC
		dstAttr = nl.CTA_IP_V6_DST
	}
	var b nlsock.Batch
	b.BeginNetfilter(unix.NFNL_SUBSYS_CTNETLINK, nl.IPCTNL_MSG_CT_GET, 0, family)
	b.Nest(nl.CTA_TUPLE_ORIG)
	b.Nest(nl.CTA_TUPLE_IP)
	b.Bytes(srcAttr, src.Addr().AsSlice())
	b.Bytes(dstAttr, dst.Addr().AsSlice())
	b.End()
	b.Nest(nl.CTA_TUPLE_PROTO)
	b.Uint8(nl.CTA_PROTO_NUM, protocol)
	b.BigUint16(nl.CTA_PROTO_SRC_PORT, src.Port())
	b.BigUint16(nl.CTA_PROTO_DST_PORT, dst.Port())
	b.End()
	b.End()
	err = c.nl.Query(&b, func(_ uint16, payload []byte) error {
		timestamps := nlsock.Find(nlsock.NetfilterAttrs(payload), nl.CTA_TIMESTAMP)
		if nanoseconds := nlsock.Find(timestamps, nl.CTA_TIMESTAMP_START); nanoseconds != nil {
			start = time.Unix(0, int64(nlsock.BigUint(nanoseconds)))
		}
		return nil
	})
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return start, fmt.Errorf("read the conntrack entry from %s to %s: %w", src, dst, err)
	}
	return start, nil
}
