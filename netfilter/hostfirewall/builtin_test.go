package hostfirewall

import "testing"

func TestWhereOurJumpBelongs(t *testing.T) {
	const deny, allow, all, ours = MayDeny, NeverDenies, DeniesAll, OurJump
	for name, c := range map[string]struct {
		chain          string
		policyDrops    bool
		rules          []RuleKind
		drops, settled bool
	}{
		"no drop and no jump":                   {Forward, false, []RuleKind{deny}, false, true},
		"no drop, but a jump":                   {Forward, false, []RuleKind{ours}, false, false},
		"a policy and no jump":                  {Input, true, nil, true, false},
		"last":                                  {Input, true, []RuleKind{deny, ours}, true, true},
		"ahead of a deny":                       {Input, true, []RuleKind{ours, deny}, true, false},
		"ahead of Calico's last accept":         {Forward, true, []RuleKind{deny, ours, allow}, true, true},
		"twice":                                 {Forward, true, []RuleKind{ours, ours}, true, false},
		"ahead of FORWARD's final deny":         {Forward, false, []RuleKind{deny, ours, all}, true, true},
		"ahead of two final denies":             {Forward, false, []RuleKind{ours, all, allow, all}, true, true},
		"behind FORWARD's final deny":           {Forward, true, []RuleKind{all, ours}, true, false},
		"a rule that no packet reaches":         {Forward, false, []RuleKind{ours, all, deny}, true, true},
		"INPUT's final deny is no policy":       {Input, false, []RuleKind{all}, false, true},
		"ahead of INPUT's final deny, and DROP": {Input, true, []RuleKind{ours, all}, true, false},
	} {
		b := Builtin{Name: c.chain, PolicyDrops: c.policyDrops}
		for _, kind := range c.rules {
			b.Rules = append(b.Rules, ListedRule{Kind: kind})
		}
		if b.Drops() != c.drops || b.Settled() != c.settled {
			t.Errorf("%s: Drops() = %v, Settled() = %v; want %v, %v", name, b.Drops(), b.Settled(), c.drops, c.settled)
		}
	}
}
