//go:build kernel

package nft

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
	err := Transact(func(conn *nftables.Conn) error {
		table := conn.AddTable(IPv4.Table("half-done"))
		conn.CreateTable(table)
		// More refusals than a receive buffer holds, and more bytes than a send buffer.
		for range 5000 {
			conn.AddRule(&nftables.Rule{Table: table, Chain: &nftables.Chain{Name: "absent"}, Exprs: Accept})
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

// iptables-restore makes the table anew, and gives the old handles to other rules.
func TestAWriteStartsAgainAfterANeighboursCommit(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := NewClient()
	defer c.Close()
	names := []string{"stale", "fresh"}
	err := c.TransactUnchanged(func(conn *nftables.Conn) error {
		if len(names) == 0 {
			return errors.New("started a third time")
		}
		conn.AddTable(IPv4.Table(names[0]))
		if names[0] == "stale" {
			testutil.Run(t, "nft add table ip neighbour")
		}
		names = names[1:]
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	if got := testutil.Run(t, "nft list tables"); got != "table ip neighbour\ntable ip fresh" {
		t.Errorf("the tables are\n%s", got)
	}
}
