package check

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
)

func TestInputPolicy(t *testing.T) {
	policy := hostfirewall.Builtin{Name: hostfirewall.Input, PolicyDrops: true}
	rejects := hostfirewall.Builtin{Name: hostfirewall.Input, Rules: []hostfirewall.ListedRule{{Kind: hostfirewall.DeniesAll}}}
	nftables := []hostfirewall.Builtin{{}, policy}
	drops := hostfirewall.LegacyState{Input: policy}
	unwritable := hostfirewall.LegacyState{Input: policy, InputErr: errors.New("no lock")}
	for name, c := range map[string]struct {
		acceptOutside, podsUnknown bool
		nftables                   []hostfirewall.Builtin
		states                     []hostfirewall.LegacyState
		want                       string
	}{
		"no DROP":                   {states: []hostfirewall.LegacyState{{}}},
		"nftables":                  {nftables: nftables, want: `warn .*pods and this node reach.*--input-accept-outside\n`},
		"a final REJECT":            {states: []hostfirewall.LegacyState{{Input: rejects}}, acceptOutside: true, want: `warn .*Replace the last rule with the policy DROP\n`},
		"no pod range":              {nftables: nftables, podsUnknown: true, want: `warn .*Set clusterCIDR.*\n`},
		"one legacy family":         {states: []hostfirewall.LegacyState{{}, drops}, want: `warn .*pods and this node reach.*--input-accept-outside\n`},
		"legacy, open to outsiders": {states: []hostfirewall.LegacyState{drops}, acceptOutside: true, want: `ok .*all clients.*\n`},
		"legacy, without the lock":  {states: []hostfirewall.LegacyState{unwritable}, acceptOutside: true, want: `warn .*cannot add its rules \(no lock\).*--input-accept-outside\n`},
	} {
		var out strings.Builder
		(&report{out: &out}).inputPolicy(c.acceptOutside, !c.podsUnknown, c.nftables, c.states)
		if !regexp.MustCompile(`^` + c.want + `$`).MatchString(out.String()) {
			t.Errorf("%s: got %q, want %q", name, &out, c.want)
		}
	}
}
