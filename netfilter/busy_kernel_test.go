//go:build kernel

package netfilter

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/nftables"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// addChains adds many chains to a table, each with a rule that jumps to target, unless that is empty.
func addChains(t *testing.T, table string, count int, name func(int) string, target string) {
	t.Helper()
	must(t, nft.Transact(func(conn *nftables.Conn) error {
		in := conn.AddTable(nft.IPv4.Table(table))
		for i := range count {
			added := conn.AddChain(&nftables.Chain{Table: in, Name: name(i)})
			if target != "" {
				conn.AddRule(&nftables.Rule{Table: in, Chain: added, Exprs: nft.Jump(target)})
			}
		}
		return nil
	}))
}

// commitConstantly adds and deletes chains in a table, so that those of later
// tables shift in a dump, until stop is called. That returns the count of commits.
func commitConstantly(t *testing.T, table string) (stop func() int) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan int)
	go func() {
		commits := 0
		for ; ctx.Err() == nil; commits++ {
			err := nft.Transact(func(conn *nftables.Conn) error {
				for i := range 20 {
					if churn := (&nftables.Chain{Table: nft.IPv4.Table(table), Name: fmt.Sprint("churn-", i)}); commits%2 == 0 {
						conn.AddChain(churn)
					} else {
						conn.DelChain(churn)
					}
				}
				return nil
			})
			if err != nil {
				t.Errorf("the neighbour: %v", err)
				break
			}
		}
		done <- commits
	}()
	stop = sync.OnceValue(func() int { cancel(); return <-done })
	t.Cleanup(func() { stop() })
	return stop
}

func TestEveryReadSucceedsBesideABusyNeighbour(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, "nft add table ip first; iptables -P FORWARD DROP; "+sharedChains+`
		iptables -t nat -N KUBE-NODEPORTS; iptables -t nat -N CNI-1; iptables -t nat -A CNI-1 -j KUBE-NODEPORTS`)
	addChains(t, "policies", 20000, func(i int) string { return fmt.Sprint("policy-", i) }, "")
	letters := strings.NewReplacer("0", "W", "1", "X", "8", "Y", "9", "Z")
	addChains(t, "nat", 1500, func(i int) string { return "KUBE-SEP-" + letters.Replace(fmt.Sprintf("%016d", i)) }, kubeproxy.MarkMasq)
	stop := commitConstantly(t, "first")

	c := installed(t)
	var elements []Element
	for i := range 5000 {
		at := netip.AddrPortFrom(netip.MustParseAddr("10.96.0.1"), uint16(1+i))
		elements = append(elements, Element{Set: Refused, Key: ipvs.Key{Addr: at, Protocol: ipvs.TCP}})
	}
	must(t, c.Add(elements)...)
	wantLeftovers(t, c, kubeproxy.IPTablesMode)
	wantIntact(t, c, true, "beside the neighbour")
	wantDifferences(t, c, false, "beside the neighbour")
	if got, err := c.Elements(true); err != nil || len(got) != len(elements) {
		t.Errorf("Elements() gives %d and %v, want %d", len(got), err, len(elements))
	}

	// No rule tells of this chain.
	testutil.Run(t, "nft 'add chain ip ipvs-proxy stray { type filter hook input priority 0; policy drop; }'")
	wantIntact(t, c, false, "with a stray chain")
	must(t, c.Install(testConfig))
	wantDifferences(t, c, false, "once installed again")

	must(t, c.RemoveLeftovers(0), c.Uninstall())
	if commits := stop(); commits < 10 {
		t.Errorf("the neighbour made only %d commits", commits)
	}
	all, err := c.kernel.AllChains(nft.IPv4)
	must(t, err)
	left := slices.DeleteFunc(all, func(chain nft.ListedChain) bool { return chain.Table == "policies" || chain.Table == "first" })
	var names []string
	for _, chain := range left {
		names = append(names, chain.Name)
	}
	slices.Sort(names)
	if !slices.Equal(names, []string{"CNI-1", "FORWARD", "PREROUTING"}) {
		t.Errorf("left %q", names)
	}
}
