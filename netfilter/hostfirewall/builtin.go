package hostfirewall

import "slices"

// The types in this file describe a filter table of either iptables backend, and say where our jumps belong in it.
// Our jump is the rule in INPUT or FORWARD that leads to AcceptChain. A neighbour is another program that writes rules on this node.

// The names of iptables' tables.
const (
	filterName = "filter"
	natName    = "nat"
)

// The built-in chains that may get our jump.
const (
	Input   = "INPUT"
	Forward = "FORWARD"
)

// RuleKind is what a rule of a built-in chain means for the place of our jump.
type RuleKind uint8

// The kinds of rule.
const (
	MayDeny     RuleKind = iota // any rule that is of no other kind, such as a jump to a neighbour's chain
	NeverDenies                 // it accepts, marks, logs or only counts
	DeniesAll                   // it drops or rejects, with no condition
	OurJump                     // it leads to AcceptChain
)

// targetKind returns the kind of a rule that ends in an xtables target, or in DROP or ACCEPT.
func targetKind(target string, hasConditions bool) RuleKind {
	switch {
	case target == "ACCEPT", target == "MARK", target == "LOG":
		return NeverDenies
	case !hasConditions && (target == "DROP" || target == "REJECT"):
		return DeniesAll
	default:
		return MayDeny
	}
}

// ListedRule is a rule that a built-in chain has in the kernel. It is a neighbour's rule, or our jump.
type ListedRule struct {
	Kind RuleKind
	// Content identifies the rule. It does not depend on the rule's position or counters.
	Content string
}

// Builtin is INPUT or FORWARD. It has no rules and no policy if the chain does not exist.
type Builtin struct {
	Name        string
	PolicyDrops bool
	Rules       []ListedRule
}

// finalDeny returns the index of the first rule that denies all, or the number of rules if there is none.
// No packet reaches a rule behind it, such as a jump that a CNI has appended.
func (b Builtin) finalDeny() int {
	if i := slices.IndexFunc(b.Rules, func(rule ListedRule) bool { return rule.Kind == DeniesAll }); i >= 0 {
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

// Drops reports whether the chain needs our jump: its policy is DROP, or it is FORWARD and has a deny with no condition.
func (b Builtin) Drops() bool { return b.PolicyDrops || b.Place() < len(b.Rules) }

func isOurJump(rule ListedRule) bool { return rule.Kind == OurJump }

// HasJump reports whether the chain leads to AcceptChain.
func (b Builtin) HasJump() bool { return slices.ContainsFunc(b.Rules, isOurJump) }

// Overruled returns the rules that may deny a packet, and that our jump wrongly precedes. Rules from Place on do not count.
func (b Builtin) Overruled() []ListedRule {
	ahead := b.Rules[:b.Place()]
	jump := slices.IndexFunc(ahead, isOurJump)
	if jump < 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(ahead[jump:]), func(rule ListedRule) bool { return rule.Kind == OurJump || rule.Kind == NeverDenies })
}

// Settled reports whether the chain needs no write. If Drops is false, the chain must not have our jump.
// If Drops is true, the chain must have our jump exactly once:
//   - In INPUT, the jump must be behind every rule that may deny, even behind a deny with no condition.
//   - In FORWARD, the jump must be ahead of the first deny with no condition, if there is such a rule. The jump must be
//     behind every other rule that may deny, except for the rules after that deny, which no packet reaches.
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

// stateOf judges the rules that AcceptChain has in the kernel. isAccept reports whether a listed rule is exactly one of acceptRules.
func stateOf[R any](rules []R, isAccept func(R, rule) bool) ChainState {
	switch {
	case len(rules) != len(acceptRules):
		return ChainDamaged
	case slices.EqualFunc(rules, acceptRules, isAccept):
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

// Settled reports whether the table needs no write. INPUT and FORWARD must be settled, and no earlier release's rule may be left.
// AcceptChain must be whole if Drops is true, and absent otherwise.
func (f Filter) Settled() bool {
	want := ChainAbsent
	if f.Drops() {
		want = ChainWhole
	}
	return f.Accepts == want && f.Input.Settled() && f.Forward.Settled() && !f.HasFormerRules
}
