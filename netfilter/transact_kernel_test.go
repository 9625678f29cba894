//go:build kernel

package netfilter

import (
	"errors"
	"testing"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func TestRefusedTransactionIsOneShortLine(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	err := transact(func(conn *nftables.Conn) error {
		table := conn.AddTable(ipv4.table("half-done"))
		conn.CreateTable(table)
		// More refusals than a receive buffer holds, and more bytes than a send buffer.
		for range 5000 {
			conn.AddRule(&nftables.Rule{Table: table, Chain: &nftables.Chain{Name: "absent"}, Exprs: accept})
		}
		return nil
	})
	if !errors.Is(err, unix.EEXIST) || !errors.Is(err, unix.ENOENT) || err.Error() != "file exists, then no such file or directory" {
		t.Errorf("got %.200q, want each cause once", err)
	}
	if left := testutil.Run(t, "nft list tables"); left != "" {
		t.Errorf("the transaction left %q", left)
	}
}
