//go:build kernel

package netfilter

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

func TestResetsAreCopiedByWhatTheKernelHas(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := installed(t)
	for _, has := range []copier{copyByDup, copyByTEE, cannotCopy} {
		for _, f := range nft.Families(true) {
			c.copier[f] = func() copier { return has }
		}
		must(t, c.Check(), c.CheckIPv6(), c.Install(testConfig))
		wantDifferences(t, c, false, "once installed")
		testutil.Run(t, "nft list ruleset")
		for _, f := range nft.Families(true) {
			if found := c.installedCopier(f); found != has {
				t.Errorf("the kernel has copier %d, and a restart finds %d in table %s", has, found, f)
			}
		}
	}
}

func TestOfMarkedUntrackedPacketsOnlyResetsAreDropped(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	withFrontends(t)
	// This is wg-quick's mark, which has the masquerade bit.
	testutil.Run(t, `nft 'add table ip tunnel; add chain ip tunnel out { type filter hook output priority raw; }
		add rule ip tunnel out meta mark set 0xca6c notrack'`)
	wantFate(t, ipvs.Key{Addr: endpoint, Protocol: ipvs.UDP}, "the endpoint", "untracked and marked")

	listener, err := net.Listen("tcp4", endpoint.String())
	must(t, err)
	if conn, err := net.DialTimeout("tcp4", endpoint.String(), 5*time.Second); err != nil {
		t.Errorf("an open port: %v", err)
	} else {
		defer conn.Close()
	}
	must(t, listener.Close())
	_, err = net.DialTimeout("tcp4", endpoint.String(), time.Second)
	if failure, ok := errors.AsType[net.Error](err); !ok || !failure.Timeout() {
		t.Errorf("a closed port gives %v, want its reset dropped", err)
	}
}
