package conntrack

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// Check returns nil if the conntrack table can be reached over netlink. It may load a module.
func (c *Client) Check() error {
	const ipctnlMsgCtGetStats = 5
	var b nlsock.Batch
	b.BeginNetfilter(unix.NFNL_SUBSYS_CTNETLINK, ipctnlMsgCtGetStats, 0, unix.AF_UNSPEC)
	switch err := c.nl.Query(&b, nil); {
	case errors.Is(err, unix.EINVAL): // nfnetlink_rcv_msg returns EINVAL for an unknown subsystem
		return fmt.Errorf("the kernel has no module nf_conntrack_netlink (%w)", err)
	case err != nil:
		return fmt.Errorf("reach the conntrack table: %w", err)
	}
	return nil
}
