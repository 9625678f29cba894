// Package xtables has other names for parts of package hostfirewall, which cmd/ipvs-proxy uses.
package xtables

import "github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"

// The types of the same meaning in hostfirewall.
type (
	// Builtin is hostfirewall.Builtin.
	Builtin = hostfirewall.Builtin
	// Rule is hostfirewall.ListedRule.
	Rule = hostfirewall.ListedRule
	// State is hostfirewall.LegacyState.
	State = hostfirewall.LegacyState
)

// The constants of the same name in hostfirewall.
const (
	Input     = hostfirewall.Input
	DeniesAll = hostfirewall.DeniesAll
)

// The functions of the same meaning in hostfirewall.
var (
	CheckAccepts  = hostfirewall.CheckLegacyForward
	Inspect       = hostfirewall.InspectLegacy
	RemoveAccepts = hostfirewall.RemoveLegacyAccepts
	WriteAccepts  = hostfirewall.WriteLegacyAccepts
)
