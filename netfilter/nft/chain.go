package nft

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
)

// Chain is a chain and its rules, before it is written. A base chain has the policy accept.
type Chain struct {
	Name  string
	Hook  Hook // zero unless it is a base chain
	Rules []Clause
	// Comment, if set, returns the comment for a rule.
	Comment func(Clause) string
}

// Hook is where a base chain sees packets.
type Hook struct {
	Type     nftables.ChainType
	Number   nftables.ChainHook
	Priority nftables.ChainPriority
}

// Add appends one rule, made of these clauses.
func (c *Chain) Add(clauses ...Clause) { c.Rules = append(c.Rules, slices.Concat(clauses...)) }

// Priorities of base chains. In each hook, the lowest runs first.
//
// The kernel runs all nat chains of a hook together, at -100 (DNAT) or 100 (SNAT): see nf_nat_register_fn.
// The priority of a nat chain only orders it among the other nat chains.
const (
	BeforeDNAT       = -110 // and after conntrack, at -200
	BeforeOutputIPVS = -99  // and after DNAT
	AfterDNAT        = -90
	BeforeFilter     = -10 // iptables' filter table is at 0
	AfterFilter      = 10
	BeforeSNAT       = 90 // a CNI's masquerade rule is at 100
	AfterInputIPVS   = 101
	AfterSNAT        = 110
)

// Clause is one match or one statement of a rule. A rule is its clauses, one after another.
// A match that fails ends the rule, and the packet goes on to the next rule.
type Clause []expr.Any

// QueueChains queues the creation of chains and of their rules. The chains come first, since rules jump between them.
func QueueChains(conn *nftables.Conn, table *nftables.Table, chains []*Chain) {
	policy := nftables.ChainPolicyAccept
	for _, c := range chains {
		definition := &nftables.Chain{Table: table, Name: c.Name}
		if c.Hook != (Hook{}) {
			definition.Type = c.Hook.Type
			definition.Hooknum = &c.Hook.Number
			definition.Priority = &c.Hook.Priority
			definition.Policy = &policy
		}
		conn.AddChain(definition)
	}
	for _, c := range chains {
		for _, exprs := range c.Rules {
			rule := &nftables.Rule{Table: table, Chain: &nftables.Chain{Name: c.Name}, Exprs: exprs}
			if c.Comment != nil && c.Comment(exprs) != "" {
				rule.UserData = userdata.AppendString(nil, userdata.TypeComment, c.Comment(exprs))
			}
			conn.AddRule(rule)
		}
	}
}
