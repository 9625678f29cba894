package xtables

import "slices"

// The types in this file describe a filter table of either iptables backend, and say where our jumps belong in it.

// RuleKind is what a rule of a built-in chain means for the place of our jump.
type RuleKind uint8

// The kinds of rule.
const (
	MayDeny     RuleKind = iota // any rule that is of no other kind, such as a jump to a neighbour's chain
	NeverDenies                 // it accepts, marks, logs or only counts
	DeniesAll                   // it drops or rejects, with no condition
	OurJump                     // it leads to AcceptChain
)

// TargetKind returns the kind of a rule that ends in an xtables target, or in DROP or ACCEPT.
func TargetKind(target string, hasConditions bool) RuleKind {
	switch {
	case target == "ACCEPT", target == "MARK", target == "LOG":
		return NeverDenies
	case !hasConditions && (target == "DROP" || target == "REJECT"):
		return DeniesAll
	default:
		return MayDeny
	}
}

// Rule is a rule of a built-in chain.
type Rule struct {
	Kind RuleKind
	// Content tells the rule from others, wherever it stands and whatever it has counted.
	Content string
}

// Builtin is INPUT or FORWARD. It has no rules and no policy if the chain does not exist.
type Builtin struct {
	Name        string
	PolicyDrops bool
	Rules       []Rule
}

// finalDeny returns the index of the first rule that denies all, or the number of rules if there is none.
// No packet reaches a rule behind it, such as a jump that a CNI has appended.
func (b Builtin) finalDeny() int {
	if i := slices.IndexFunc(b.Rules, func(rule Rule) bool { return rule.Kind == DeniesAll }); i >= 0 {
		return i
	}
	return len(b.Rules)
}

// EndsInDeny reports whether the chain has a deny with no condition, as in RHEL's stock firewall.
func (b Builtin) EndsInDeny() bool { return b.finalDeny() < len(b.Rules) }

// Place returns the index of the rule that our jump must precede, or the number of rules if the jump must be last.
// In FORWARD a final deny counts as the policy, because kube-proxy's accepts stood ahead of that rule too.
func (b Builtin) Place() int {
	if b.Name == Forward {
		return b.finalDeny()
	}
	return len(b.Rules)
}

// Drops reports whether the chain needs our jump.
func (b Builtin) Drops() bool { return b.PolicyDrops || b.Place() < len(b.Rules) }

func isOurJump(rule Rule) bool { return rule.Kind == OurJump }

// HasJump reports whether the chain leads to AcceptChain.
func (b Builtin) HasJump() bool { return slices.ContainsFunc(b.Rules, isOurJump) }

// Overruled returns the rules that may deny and stand between our jump and its place.
func (b Builtin) Overruled() []Rule {
	ahead := b.Rules[:b.Place()]
	jump := slices.IndexFunc(ahead, isOurJump)
	if jump < 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(ahead[jump:]), func(rule Rule) bool { return rule.Kind == OurJump || rule.Kind == NeverDenies })
}

// Settled reports whether the chain has our jump once and overrules no rule by it, or needs none and has none.
//
// Rules that never deny may stand behind the jump. Calico keeps two such rules last, and would move them back for ever.
func (b Builtin) Settled() bool {
	jump := slices.IndexFunc(b.Rules, isOurJump)
	if jump < 0 || !b.Drops() {
		return jump < 0 && !b.Drops()
	}
	return jump < b.Place() && len(b.Overruled()) == 0 && !slices.ContainsFunc(b.Rules[jump+1:], isOurJump)
}

// ChainState is the state of AcceptChain.
type ChainState uint8

// The states of AcceptChain.
const (
	ChainAbsent    ChainState = iota
	ChainDamaged              // it has too few or too many rules
	ChainRewritten            // its rules are not in our encoding, as after iptables-restore, and may mean the same
	ChainWhole
)

// StateOf judges the rules of AcceptChain. isAccept reports whether a rule is exactly the accept for a match.
func StateOf[R any](rules []R, isAccept func(R, Match) bool) ChainState {
	switch {
	case len(rules) != len(AcceptMatches()):
		return ChainDamaged
	case slices.EqualFunc(rules, AcceptMatches(), isAccept):
		return ChainWhole
	default:
		return ChainRewritten
	}
}

// Filter is what matters to us in one family's filter table.
type Filter struct {
	Input, Forward Builtin
	Accepts        ChainState
	// HasFormerRules is set if the table has rules that an earlier release wrote.
	HasFormerRules bool
}

// Builtins returns INPUT and FORWARD.
func (f Filter) Builtins() []Builtin { return []Builtin{f.Input, f.Forward} }

// Drops reports whether the table needs AcceptChain.
func (f Filter) Drops() bool { return f.Input.Drops() || f.Forward.Drops() }

// Settled reports whether there is nothing to write.
func (f Filter) Settled() bool {
	want := ChainAbsent
	if f.Drops() {
		want = ChainWhole
	}
	return f.Accepts == want && f.Input.Settled() && f.Forward.Settled() && !f.HasFormerRules
}
