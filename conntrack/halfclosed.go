package conntrack

import (
	"context"
	"fmt"
	"net/netip"

	ct "github.com/ti-mo/conntrack"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// tcpConntrackCloseWait is TCP_CONNTRACK_CLOSE_WAIT: one end has sent a FIN, and the other has only acknowledged it.
const tcpConntrackCloseWait = 5

// HalfClosed calls visit for each TCP connection that IPVS translates and that is in conntrack's state CLOSE_WAIT, in
// which only one end has closed. It skips a connection that a DNAT rule has changed. It scans both IP families in one
// dump, and its memory does not grow with the table.
func (c *Client) HalfClosed(ctx context.Context, visit func(client, destination netip.AddrPort)) error {
	// Ask for assured entries without DNAT, which the kernel can filter since Linux 5.15.
	// Its filter by protocol works only within one IP family, so inCloseWait selects TCP instead.
	var b nlsock.Batch
	b.BeginNetfilter(unix.NFNL_SUBSYS_CTNETLINK, nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, unix.AF_UNSPEC)
	b.BigUint32(nl.CTA_STATUS, uint32(ct.StatusAssured))
	b.BigUint32(ctaStatusMask, uint32(ct.StatusAssured|ct.StatusDstNAT))

	err := c.nl.Query(&b, func(_ uint16, payload []byte) error {
		if !inCloseWait(payload) {
			return ctx.Err()
		}
		e, err := decodeEntry(payload)
		if err != nil {
			return err
		}
		if flow := e.flow(); !flow.DNAT && flow.Backend != flow.Destination {
			visit(e.orig.src, e.orig.dst)
		}
		return ctx.Err()
	})
	if err != nil {
		return fmt.Errorf("list half-closed connections: %w", err)
	}
	return nil
}

func inCloseWait(payload []byte) bool {
	info := nlsock.Find(nlsock.NetfilterAttrs(payload), nl.CTA_PROTOINFO)
	tcp := nlsock.Find(info, nl.CTA_PROTOINFO_TCP)
	return nlsock.Uint8(nlsock.Find(tcp, nl.CTA_PROTOINFO_TCP_STATE)) == tcpConntrackCloseWait
}
