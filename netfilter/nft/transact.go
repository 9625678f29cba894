package nft

import (
	"errors"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// Transact sends what build queues on the connection as one transaction. The kernel applies all of it, or none.
// build can only write through that connection. To read, it must use a Client.
func Transact(build func(*nftables.Conn) error) error {
	nl := nlsock.New(unix.NETLINK_NETFILTER)
	defer nl.Close()
	return TransactOn(nl, build)
}

// maxRestarts bounds how often TransactUnchanged starts again.
const maxRestarts = 8

// TransactUnchanged is Transact for a build that reads the ruleset first. If anyone commits after build has begun, build runs again.
// The kernel counts the commits to all tables together, so a very busy program could make every attempt fail.
// After maxRestarts attempts, one last attempt therefore commits without that check.
func (c *Client) TransactUnchanged(build func(*nftables.Conn) error) error {
	nl := nlsock.New(unix.NETLINK_NETFILTER)
	defer nl.Close()
	for range maxRestarts {
		generation, err := query(c, Family{}, unix.NFT_MSG_GETGEN, 0, func(*nlsock.Batch) {},
			func(attrs []byte) []byte { return nlsock.Find(attrs, unix.NFTA_GEN_ID) })
		if err == nil {
			err = transactIn(uint32(nlsock.BigUint(generation)), nl, build)
		}
		if !errors.Is(err, unix.ERESTART) {
			return err
		}
	}
	return TransactOn(nl, build)
}

// anyGeneration is the generation of the ruleset that the kernel does not check.
const anyGeneration = 0

// TransactOn is Transact on a given socket. A table with the flag "owner" takes writes only from the socket that made it.
func TransactOn(nl *nlsock.Client, build func(*nftables.Conn) error) error {
	return transactIn(anyGeneration, nl, build)
}

// transactIn commits a transaction if the ruleset still has this generation.
//
// google/nftables only encodes here, and nl sends. The library's own socket waits for answers that a refused
// transaction never gets, and a deadline on that socket would also run while the kernel loads a module.
// WithTestDial is the library's only way to hand out the encoded messages.
func transactIn(generation uint32, nl *nlsock.Client, build func(*nftables.Conn) error) error {
	var batch nlsock.Batch
	conn, err := nftables.New(nftables.WithTestDial(func(requests []netlink.Message) ([]netlink.Message, error) {
		for _, request := range requests {
			if request.Header.Type == unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_NEWRULE {
				request.Data = replaceChecksumPlaceholder(request.Data)
			}
			batch.Begin(uint16(request.Header.Type), uint16(request.Header.Flags&^netlink.Echo), request.Data)
			if request.Header.Type == unix.NFNL_MSG_BATCH_BEGIN {
				batch.BigUint32(unix.NFNL_BATCH_GENID, generation)
			}
		}
		return nil, nil
	}))
	if err == nil {
		err = build(conn)
	}
	if err == nil {
		err = conn.Flush()
	}
	if err != nil || batch.Len() == 0 {
		return err
	}
	return nl.Commit(&batch)
}
