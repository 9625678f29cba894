package rules

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

const nfnlMsgCompatGet = 0

// Check reports whether the kernel has nftables, and the ipset match that
// the rules use through it. It changes nothing.
func (c *Client) Check() error {
	if _, err := c.tableFlags(ipv4, tableName); err != nil {
		return fmt.Errorf("reach nftables (module nf_tables): %w", err)
	}
	// The matches of acceptChains are left out: they matter only beside iptables' own rules, which need them too.
	var request nlsock.Batch
	request.BeginNetfilter(unix.NFNL_SUBSYS_NFT_COMPAT, nfnlMsgCompatGet, 0, unix.NFPROTO_IPV4)
	request.String(unix.NFTA_COMPAT_NAME, "set")
	request.BigUint32(unix.NFTA_COMPAT_REV, 1)
	request.BigUint32(unix.NFTA_COMPAT_TYPE, 0) // a match, not a target
	if err := c.reader.Query(&request, nil); err != nil {
		return fmt.Errorf("find the ipset match (modules nft_compat and xt_set): %w", err)
	}
	return rehearse(ipv4)
}

// CheckIPv6 reports whether the kernel takes the rules for IPv6 too. It changes nothing.
func (c *Client) CheckIPv6() error { return rehearse(ipv6) }

// rehearse has the kernel accept the rules, in a transaction that is bound to
// fail at its last step. The ipsets may not exist yet, so their matches are left out.
func rehearse(f family) error {
	chains := (&ruleset{family: f}).build()
	for _, c := range chains {
		for i := range c.rules {
			c.rules[i] = slices.DeleteFunc(c.rules[i], func(e expr.Any) bool { return matchesIPSet(e, 0) })
		}
	}
	table := f.table(tableName + "-rehearsal")
	err := transact(func(conn *nftables.Conn) error {
		conn.AddTable(table)
		if err := queueTable(conn, f, table, chains); err != nil {
			return err
		}
		conn.CreateTable(table) // EEXIST
		return nil
	})
	for _, missing := range []error{unix.ENOENT, unix.EOPNOTSUPP, unix.EAFNOSUPPORT, unix.EINVAL} {
		if errors.Is(err, missing) {
			return fmt.Errorf("write nftables rules for family %s (modules nft_chain_nat, nft_ct, nft_masq, nft_nat and nft_reject): %w", f, missing)
		}
	}
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}
