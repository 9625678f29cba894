package nlsock

import "golang.org/x/sys/unix"

// This file has the fixed headers that several of the kernel packages share.

// BeginNetfilter starts a request to a subsystem of NETLINK_NETFILTER.
func (b *Batch) BeginNetfilter(subsystem, msg, flags uint16, family uint8) {
	b.Begin(subsystem<<8|msg, flags, []byte{family, unix.NFNETLINK_V0, 0, 0})
}

// NetfilterAttrs returns what follows a message's struct nfgenmsg.
func NetfilterAttrs(payload []byte) []byte { return Skip(payload, 4) }

// BeginGeneric starts a generic netlink request, with its struct genlmsghdr.
// The family is the number that the kernel has given to the family's name.
func (b *Batch) BeginGeneric(family uint16, cmd, version uint8, flags uint16) {
	b.Begin(family, flags, []byte{cmd, version, 0, 0})
}

// FindMatch asks nft_compat whether the kernel has a revision of an xtables match, which loads the match's module.
// The Client must use NETLINK_NETFILTER. The error is EINVAL if nft_compat is missing,
// and ENOENT or EPROTONOSUPPORT if the match or the revision is missing.
func (c *Client) FindMatch(family uint8, name string, revision uint32) error {
	const nfnlMsgCompatGet = 0
	var b Batch
	b.BeginNetfilter(unix.NFNL_SUBSYS_NFT_COMPAT, nfnlMsgCompatGet, 0, family)
	b.String(unix.NFTA_COMPAT_NAME, name)
	b.BigUint32(unix.NFTA_COMPAT_REV, revision)
	b.BigUint32(unix.NFTA_COMPAT_TYPE, 0) // 0 asks for a match, 1 for a target
	return c.Query(&b, nil)
}
