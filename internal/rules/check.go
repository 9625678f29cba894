package rules

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

const nfnlMsgCompatGet = 0

// Check reports whether the kernel has nftables, and the xtables matches that
// the rules use through it. It changes nothing.
func (c *Client) Check() error {
	if _, err := c.tableFlags(ipv4, TableName); err != nil {
		return fmt.Errorf("reach nftables (module nf_tables): %w", err)
	}
	for _, match := range []struct {
		name     string
		revision uint32
	}{{"set", 1}, {"conntrack", 3}, {"mark", 1}} {
		var request nlsock.Batch
		request.Begin(unix.NFNL_SUBSYS_NFT_COMPAT<<8|nfnlMsgCompatGet, 0, []byte{unix.NFPROTO_IPV4, unix.NFNETLINK_V0, 0, 0})
		request.String(unix.NFTA_COMPAT_NAME, match.name)
		request.BigUint32(unix.NFTA_COMPAT_REV, match.revision)
		request.BigUint32(unix.NFTA_COMPAT_TYPE, 0) // a match, not a target
		if err := c.reader.Query(&request, nil); err != nil {
			return fmt.Errorf("find the %q match (modules nft_compat and xt_%s): %w", match.name, match.name, err)
		}
	}
	return nil
}
