package hostfirewall

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
)

// LegacyState is what one IP family's legacy tables hold, and what their INPUT chain means for Services.
type LegacyState struct {
	legacy.State
	Input Builtin
	// InputErr is set if INPUT needs our jump to AcceptChain, lacks the jump, and cannot be written. The error tells why.
	InputErr error
}

// InspectLegacy returns the state of each family that has legacy tables. It creates no table.
// If a table cannot be read, InspectLegacy returns an error together with the content of the other tables.
func InspectLegacy() ([]LegacyState, error) {
	found, err := legacy.Inspect()
	var states []LegacyState
	for _, tables := range found {
		t, decodeErr := tables.Table(filterName)
		if decodeErr != nil {
			t.Entries = nil // only the policy can be trusted
		}
		state := LegacyState{State: tables, Input: legacyFilter{t}.builtin(Input, unix.NF_INET_LOCAL_IN)}
		if state.Input.Drops() && !state.Input.HasJump() {
			state.InputErr = cmp.Or(decodeErr, legacy.CheckLock())
		}
		states = append(states, state)
	}
	return states, err
}

// Advice returns a line, with the commands to run, if InputErr is set. Pods then cannot reach Services.
func (s LegacyState) Advice() []string {
	if s.InputErr == nil {
		return nil
	}
	return []string{inputError(legacy.FamilyFor(s.IPv6), s.InputErr).Error()}
}
