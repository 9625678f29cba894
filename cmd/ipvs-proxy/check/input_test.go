package check

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

func TestInputPolicy(t *testing.T) {
	policy := xtables.Builtin{Name: xtables.Input, PolicyDrops: true}
	rejects := xtables.Builtin{Name: xtables.Input, Rules: []xtables.Rule{{Kind: xtables.DeniesAll}}}
	nftables := []xtables.Builtin{{}, policy}
	drops := xtables.State{Input: policy}
	unwritable := xtables.State{Input: policy, InputErr: errors.New("no lock")}
	for name, c := range map[string]struct {
		acceptOutside, podsUnknown bool
		nftables                   []xtables.Builtin
		states                     []xtables.State
		want                       string
	}{
		"no DROP":                   {states: []xtables.State{{}}},
		"nftables":                  {nftables: nftables, want: `warn .*pods and this node reach.*--input-accept-outside\n`},
		"a final REJECT":            {states: []xtables.State{{Input: rejects}}, acceptOutside: true, want: `warn .*replace that rule with the policy DROP\n`},
		"no pod range":              {nftables: nftables, podsUnknown: true, want: `warn .*set clusterCIDR.*\n`},
		"one legacy family":         {states: []xtables.State{{}, drops}, want: `warn .*pods and this node reach.*--input-accept-outside\n`},
		"legacy, open to outsiders": {states: []xtables.State{drops}, acceptOutside: true, want: `ok .*all clients.*\n`},
		"legacy, without the lock":  {states: []xtables.State{unwritable}, acceptOutside: true, want: `warn .*cannot add its rules \(no lock\).*--input-accept-outside\n`},
	} {
		var out strings.Builder
		(&report{out: &out}).inputPolicy(c.acceptOutside, !c.podsUnknown, c.nftables, c.states)
		if !regexp.MustCompile(`^` + c.want + `$`).MatchString(out.String()) {
			t.Errorf("%s: got %q, want %q", name, &out, c.want)
		}
	}
}
