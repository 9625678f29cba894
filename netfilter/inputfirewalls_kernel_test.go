//go:build kernel

package netfilter

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func TestClosedInputChains(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, `iptables-nft -P INPUT DROP
		ip6tables-nft -A INPUT -m comment --comment last -j REJECT
		nft -f - <<END
table inet filter {
	chain INPUT { type filter hook input priority 0; policy drop; tcp dport 22 accept; }
}
table inet ends {
	chain deny { counter log drop; }
	chain nothing { tcp dport 23 drop; }
	chain reject-rule { type filter hook input priority 10; jump nothing; reject; }
	chain by-jump { type filter hook input priority 10; jump deny; }
	chain by-goto { type filter hook input priority 10; policy drop; goto nothing; }
}
table ip open {
	chain some { type filter hook input priority 0; tcp dport 23 drop; }
	chain takes-all { type filter hook input priority 0; policy drop; counter accept; }
	chain other-hook { type filter hook forward priority 0; policy drop; }
}
table ip6 asleep {
	flags dormant
	chain in { type filter hook input priority 0; policy drop; }
}
END`)
	c := New(nil)
	defer c.Close()
	got, err := c.ClosedInputChains()
	if err != nil {
		t.Fatal(err)
	}
	want := []string{"inet ends by-goto", "inet ends by-jump", "inet ends reject-rule", "inet filter INPUT", "ip6 filter INPUT"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
