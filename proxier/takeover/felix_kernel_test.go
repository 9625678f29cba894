//go:build kernel

package takeover

import (
	"fmt"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
)

func TestFelixRulesAreFoundInEveryBackend(t *testing.T) {
	for name, addChain := range map[string]string{
		"nft":       "iptables-nft -N %s",
		"nft6":      "ip6tables-nft -N %s",
		"legacy":    "iptables-legacy -N %s",
		"legacy6":   "ip6tables-legacy -N %s",
		"dataplane": "nft 'add table ip calico; add chain ip calico filter-%s'",
	} {
		t.Run(name, func(t *testing.T) {
			if !testutil.Isolate(t) {
				return
			}
			c := netfilter.New(nil)
			defer c.Close()
			want := func(rules FelixRules) {
				t.Helper()
				if got, err := ReadFelixRules(c.Kernel()); err != nil || got != rules {
					t.Errorf("FelixRules() = %+v, %v; want %+v", got, err, rules)
				}
			}
			want(FelixRules{})
			testutil.Run(t, fmt.Sprintf(addChain, "cali-INPUT"))
			want(FelixRules{WithoutIPVS: true})
			testutil.Run(t, fmt.Sprintf(addChain, "cali-forward-check"))
			want(FelixRules{WithIPVS: true})
		})
	}
}
