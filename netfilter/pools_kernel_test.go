//go:build kernel

package netfilter

import (
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func withPools(t *testing.T) (*Client, Config) {
	t.Helper()
	c := installed(t)
	config := testConfig
	config.Extensions = []Extension{PoolRules{PortRanges: true, TargetPorts: true}}
	must(t, c.Install(config))
	return c, config
}

func wantListed(t *testing.T, c *Client, when string, want ...Element) {
	t.Helper()
	got, err := c.Elements(true)
	must(t, err)
	if len(got) != len(want) || slices.ContainsFunc(want, func(e Element) bool { return !slices.Contains(got, e) }) {
		t.Errorf("%s: the kernel lists %v, want %v", when, got, want)
	}
}

func TestARangeReplacesTheRangesThatItOverlaps(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c, _ := withPools(t)
	for _, address := range []string{"203.0.113.1:1000", "[2001:db8::1]:1000"} {
		frontend := tcp(address)
		whole := RangeElement(frontend, 1000, 2000)
		apart := RangeElement(frontend, 3000, 3000)
		pieces := []Element{RangeElement(frontend, 1000, 1499), RangeElement(frontend, 1501, 2500)}
		must(t, c.Add([]Element{whole, apart})...)
		must(t, c.Add([]Element{whole})...)
		wantListed(t, c, "at first", whole, apart)
		must(t, c.Add(pieces)...)
		must(t, c.Remove([]Element{whole})...)
		wantListed(t, c, "after the cut", pieces[0], pieces[1], apart)
		must(t, c.Add([]Element{whole})...)
		wantListed(t, c, "after the join", whole, apart)
		must(t, c.Remove([]Element{whole, apart, pieces[0]})...)
		wantListed(t, c, "at last")
	}
}

func TestAFrontendsChainLivesWithItsElement(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c, config := withPools(t)
	must(t, c.CheckDraws())
	inTurn := Element{Set: ChoosePool, Key: tcp("203.0.113.1:80"), Choice: NewPoolChoice(Draw{4, 1 << 30}, Draw{15, 1 << 30}, Draw{1, 1<<30 + 1})}
	inTurn.Choice.FirstPacketsOnly = true
	byClient := inTurn
	byClient.Choice.FirstPacketsOnly = false
	byClient.Choice.ByClient = true
	translated := Element{Set: ChoosePoolByOriginalPort, Key: tcp("[2001:db8::1]:80"), Choice: NewPoolChoice(Draw{1, 1 << 30})}
	translated.Choice.TargetPort = 8080

	must(t, c.Add([]Element{inTurn, translated})...)
	wantStatus(t, c, InPlace, "with the frontends' chains")
	must(t, c.Install(config))
	wantListed(t, c, "after another Install", inTurn, translated)

	must(t, c.Add([]Element{byClient})...)
	must(t, c.Remove([]Element{inTurn})...)
	wantListed(t, c, "after a replacement", byClient, translated)

	testutil.Run(t, "nft flush chain ip ipvs-proxy choose-pool/203.0.113.1/tcp/80")
	emptied := Element{Set: ChoosePool, Key: inTurn.Key}
	wantListed(t, c, "after a flush", emptied, translated)
	must(t, c.Remove([]Element{emptied})...)
	wantListed(t, c, "after the removal", translated)

	// The other sets must keep their elements, which they would not if Install had to create the table anew.
	refused := Element{Set: Refused, Key: translated.Key}
	must(t, c.Add([]Element{refused})...)
	must(t, c.Install(testConfig))
	wantListed(t, c, "without the extension", refused)
	if rules := testutil.Run(t, "nft list ruleset"); strings.Contains(rules, "choose-pool") {
		t.Errorf("a chain is left:\n%s", rules)
	}
}

func TestNoPortIsTranslatedForAPoolWhoseChainIsMissing(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c, _ := withPools(t)
	frontend := tcp("203.0.113.1:80")
	refusedByTheKernel := Element{Set: ChoosePoolByOriginalPort, Key: frontend, Choice: NewPoolChoice(Draw{1, 1 << 30})}
	testutil.Run(t, "nft 'flush chain ip ipvs-proxy choose-pool; delete map ip ipvs-proxy choose-pool-by-original-port'")
	unrelated := Element{Set: Refused, Key: tcp("203.0.113.1:81")}
	errs := c.Add([]Element{{Set: TargetPorts, Key: frontend, Target: tcp("203.0.113.1:8080").Addr}, refusedByTheKernel, unrelated})
	if errs[0] == nil || errs[1] == nil || errs[2] != nil {
		t.Errorf("got the errors %v, want one for each element but the last", errs)
	}
	wantListed(t, c, "after the failure", unrelated)
}
