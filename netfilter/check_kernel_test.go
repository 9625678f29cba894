//go:build kernel

package netfilter

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

func TestOnlyInstalledRulesAreTrusted(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, "nft add table ip "+TableName)
	testutil.Run(t, "nft add table ip6 "+TableName)
	testutil.Run(t, "nft add chain ip6 "+TableName+" "+copyResetChain)
	testutil.Run(t, "nft add rule ip6 "+TableName+" "+copyResetChain+" dup to ::1")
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
	with := func(extra nft.Clause) []*nft.Chain {
		chains := (&Ruleset{Family: nft.IPv4, config: everyRule}).build()
		chains[1].Add(extra, nft.Accept)
		return chains
	}
	withoutNAT := nft.IPv4
	withoutNAT.Number = nftables.TableFamilyBridge
	const unknownKey = 200
	for want, err := range map[string]error{
		"module nft_chain_nat":                   dryRun(withoutNAT, with(nil)),
		`expression "ct"`:                        dryRun(nft.IPv4, with(nft.Clause{&expr.Ct{Key: unknownKey, Register: nft.Register}})),
		`expression "meta"`:                      dryRun(nft.IPv4, with(nft.Clause{&expr.Meta{Key: unknownKey, Register: nft.Register}})),
		"module xt_absent":                       c.findMatches(nft.IPv4, with(nft.XTMatch("absent", 0, nil))),
		`revision 99 of the xtables match "set"`: c.findMatches(nft.IPv4, with(nft.XTMatch("set", 99, nil))),
	} {
		if !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), want) || len(err.Error()) > 200 {
			t.Errorf("got %v, want a short line that says that the kernel lacks %s", err, want)
		}
	}

	testutil.DropPrivileges(t)
	if err := dryRun(nft.IPv4, with(nil)); err == nil || errors.Is(err, ErrUnsupported) {
		t.Errorf("without privileges: got %v, want an error that blames no feature", err)
	}
}
