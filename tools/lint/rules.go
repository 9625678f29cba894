//go:build ruleguard

// Package lint holds the rules that keep the code at one statement a line. golangci-lint runs them through gocritic's ruleguard.
package lint

import "github.com/quasilyte/go-ruleguard/dsl"

// oneAssignmentALine allows only a swap, and the header of a for loop.
func oneAssignmentALine(m dsl.Matcher) {
	m.Match(`$_, $_, $*_ := $_, $_, $*_`, `$_, $_, $_, $*_ = $_, $_, $*_`).
		Where(!m["$$"].Node.Parent().Is("ForStmt")).
		Report(`give each value an assignment of its own`)
	m.Match(`$a, $b = $x, $y`).
		Where(!m["$$"].Node.Parent().Is("ForStmt") && (m["a"].Text != m["y"].Text || m["b"].Text != m["x"].Text)).
		Report(`give each value an assignment of its own`)
}

// noSideEffectInAHeader allows a declaration, and an assignment whose last variable is an err or an ok.
func noSideEffectInAHeader(m dsl.Matcher) {
	m.Match(`if $init; $_ { $*_ }`, `if $init; $_ { $*_ } else { $*_ }`, `if $init; $_ { $*_ } else if $*_ { $*_ }`,
		`if $init; $_ { $*_ } else if $*_ { $*_ } else { $*_ }`, `switch $init; $_ { $*_ }`, `switch $init; { $*_ }`).
		Where(!m["init"].Text.Matches(`^([\w, ]+ :=|([^=(]*, )?\w*([eE]rr|ok) =) `)).
		At(m["init"]).
		Report(`move this statement out of the header, to a line of its own`)
}
