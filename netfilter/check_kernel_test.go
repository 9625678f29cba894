//go:build kernel

package netfilter

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func TestOnlyInstalledRulesAreTrusted(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, "nft add table ip "+tableName)
	testutil.Run(t, "nft add table ip6 "+tableName)
	testutil.Run(t, "nft add chain ip6 "+tableName+" "+copyResetChain)
	testutil.Run(t, "nft add rule ip6 "+tableName+" "+copyResetChain+" dup to ::1")
	c := New(nil)
	defer c.Close()
	c.TrustInstalled()
	testutil.DropPrivileges(t) // so that any trial fails
	ipv4Err := c.Check()
	ipv6Err := c.CheckIPv6()
	if ipv4Err == nil || ipv6Err != nil {
		t.Errorf("want a trial for IPv4 alone, got %v and %v", ipv4Err, ipv6Err)
	}
}

func TestCheckNamesWhatTheKernelLacks(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := New(nil)
	defer c.Close()
	with := func(extra clause) []*chain {
		chains := (&ruleset{family: ipv4, config: everyRule}).build()
		chains[1].add(extra, accept)
		return chains
	}
	withoutNAT := ipv4
	withoutNAT.nft = nftables.TableFamilyBridge
	const unknownKey = 200
	for want, err := range map[string]error{
		"module nft_chain_nat":                   dryRun(withoutNAT, with(nil)),
		`expression "ct"`:                        dryRun(ipv4, with(clause{&expr.Ct{Key: unknownKey, Register: register}})),
		`expression "meta"`:                      dryRun(ipv4, with(clause{&expr.Meta{Key: unknownKey, Register: register}})),
		"module xt_absent":                       c.findMatches(ipv4, with(xtMatch("absent", 0, nil))),
		`revision 99 of the xtables match "set"`: c.findMatches(ipv4, with(xtMatch("set", 99, nil))),
	} {
		if !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), want) || len(err.Error()) > 200 {
			t.Errorf("got %v, want a short line that says that the kernel lacks %s", err, want)
		}
	}

	testutil.DropPrivileges(t)
	if err := dryRun(ipv4, with(nil)); err == nil || errors.Is(err, ErrUnsupported) {
		t.Errorf("without privileges: got %v, want an error that blames no feature", err)
	}
}
