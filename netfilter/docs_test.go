package netfilter

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheArchitectureNamesEveryHookOfTheGoldenRuleset(t *testing.T) {
	ruleset, err := os.ReadFile("testdata/ruleset.nft")
	if err != nil {
		t.Fatal(err)
	}
	page, err := os.ReadFile("../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	// The chains of iptables, which are not ours, have upper-case names.
	baseChains := regexp.MustCompile(`chain ([a-z-]+) \{\s+type \w+ hook`).FindAllStringSubmatch(string(ruleset), -1)
	if len(baseChains) == 0 {
		t.Fatal("found no base chain in the ruleset")
	}
	for _, chain := range baseChains {
		if !strings.Contains(string(page), "`"+chain[1]+"`") {
			t.Errorf("docs/architecture.md does not give the reason for the base chain %s", chain[1])
		}
	}
}
