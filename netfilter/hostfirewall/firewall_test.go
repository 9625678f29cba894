package hostfirewall

import (
	"slices"
	"testing"
)

func TestJumpIsWrittenAfterTheTableUnlessItOverrulesADeny(t *testing.T) {
	jump := ListedRule{Kind: OurJump}
	deny := ListedRule{Kind: MayDeny, Content: "deny"}
	input := func(rules ...ListedRule) Builtin {
		return Builtin{Name: Input, PolicyDrops: true, Rules: rules}
	}
	for name, c := range map[string]struct {
		found Filter
		want  []string
	}{
		"no jump yet":                {Filter{Input: input(deny)}, []string{"table", "jump"}},
		"a jump ahead of a deny":     {Filter{Input: input(jump, deny)}, []string{"jump", "table"}},
		"an earlier release's rules": {Filter{Input: input(deny), HasFormerRules: true}, []string{"table", "jump"}},
	} {
		t.Run(name, func(t *testing.T) {
			var written []string
			write := func(what string) func() error {
				return func() error {
					written = append(written, what)
					return nil
				}
			}
			tables := []filterTable{{Filter: c.found, write: write("jump")}}
			if _, err := settleAround(tables, moves{}, write("table")); err != nil {
				t.Fatal(err)
			}
			if !slices.Equal(written, c.want) {
				t.Errorf("wrote %v, want %v", written, c.want)
			}
		})
	}
}
