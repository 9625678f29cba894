package netfilter

import (
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

func TestJumpIsWrittenAfterTheTableUnlessItOverrulesADeny(t *testing.T) {
	jump := xtables.Rule{Kind: xtables.OurJump}
	deny := xtables.Rule{Kind: xtables.MayDeny, Content: "deny"}
	input := func(rules ...xtables.Rule) xtables.Builtin {
		return xtables.Builtin{Name: xtables.Input, PolicyDrops: true, Rules: rules}
	}
	for name, c := range map[string]struct {
		found xtables.Filter
		want  []string
	}{
		"no jump yet":                {xtables.Filter{Input: input(deny)}, []string{"table", "jump"}},
		"a jump ahead of a deny":     {xtables.Filter{Input: input(jump, deny)}, []string{"jump", "table"}},
		"an earlier release's rules": {xtables.Filter{Input: input(deny), HasFormerRules: true}, []string{"table", "jump"}},
	} {
		t.Run(name, func(t *testing.T) {
			var written []string
			write := func(what string) func() error {
				return func() error {
					written = append(written, what)
					return nil
				}
			}
			client := &Client{moves: map[family]moves{ipv4: {}}}
			tables := []filterTable{{Filter: c.found, write: write("jump")}}
			if err := client.installWithAccepts(ipv4, tables, write("table")); err != nil {
				t.Fatal(err)
			}
			if !slices.Equal(written, c.want) {
				t.Errorf("wrote %v, want %v", written, c.want)
			}
		})
	}
}
