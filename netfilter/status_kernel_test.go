//go:build kernel

package netfilter

import (
	"errors"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
)

func TestStatusOnlyReadsAndUpdateWrites(t *testing.T) {
	inEachBackend(t, func(t *testing.T, run iptables) {
		c := installed(t)
		rules := func() string { return run.ipv4("% -S; % -t nat -S; nft --stateless list ruleset") }
		for _, change := range []string{
			"% -P FORWARD DROP",
			"% -A FORWARD -s 192.0.2.1 -j DROP",
			"% -t nat -N HOSTPORTS; % -t nat -A OUTPUT -m addrtype --dst-type LOCAL -j HOSTPORTS",
			"% -t nat -F HOSTPORTS",
			"ip link add eth0 up type dummy; ip route add default dev eth0",
		} {
			run.ipv4(change)
			before := rules()
			c.mu.Lock() // as during a write
			wantStatus(t, c, Outdated, "after "+change)
			c.mu.Unlock()
			if rules() != before {
				t.Errorf("after %s, Status has written", change)
			}
			if repaired, err := c.Update(); err != nil || repaired {
				t.Errorf("after %s: Update() = %v, %v", change, repaired, err)
			}
			wantStatus(t, c, InPlace, "once updated after "+change)
		}
	})
}

func TestAFailedUpdateIsDamage(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := installed(t)
	setIndex := c.setIndex
	failure := errors.New("no such ipset")
	c.setIndex = func(string) (uint16, error) { return 0, failure }
	testutil.Run(t, "iptables -P FORWARD DROP")
	if _, err := c.Update(); !errors.Is(err, failure) {
		t.Errorf("Update() fails with %v, want %v", err, failure)
	}
	wantStatus(t, c, Damaged, "after the failure")
	c.setIndex = setIndex
	must(t, c.Install(testConfig))
	wantStatus(t, c, InPlace, "after Install")
}

func TestStatusWaitsForANeighboursXTablesLock(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := installed(t)
	testutil.Run(t, "iptables-legacy -P FORWARD DROP")
	must(t, legacy.WithLock(func() error {
		if status, err := c.Status(); err == nil {
			t.Errorf("while the lock is held: Status() = %v, want an error", status)
		}
		return nil
	}))
	wantStatus(t, c, Outdated, "once the lock is free")
}
