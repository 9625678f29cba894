// Package xtables reads and edits the tables of the legacy iptables backend, which
// netlink does not reach. It keeps Services working under a FORWARD or an INPUT chain that drops,
// and says for both backends where our rules belong in such a chain.
package xtables

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// State is what one IP family's legacy tables hold.
type State struct {
	// Program is the command that edits them.
	Program string
	IPv6    bool
	Input   Builtin
	// InputErr tells why our jump, which an INPUT policy of DROP needs and the table lacks, cannot be written.
	InputErr error

	tables []table
	nat    table
}

// Mentions reports whether the nat or the filter table has a chain or a comment with this text.
func (s State) Mentions(text string) bool {
	return slices.ContainsFunc(s.tables, func(t table) bool { return t.names(text) })
}

// Advice returns a line, with the command to run, if pods cannot reach Services.
func (s State) Advice() []string {
	if s.InputErr == nil {
		return nil
	}
	return []string{familyFor(s.IPv6).inputError(s.InputErr).Error()}
}

// family holds what differs between ip_tables.h and ip6_tables.h.
type family struct {
	program, tableList string
	domain, level      int
	// The sizes of struct ipt_ip, with which an entry starts, and of struct ipt_entry.
	sizeofIP, sizeofEntry int
}

var (
	ipv4     = family{"iptables-legacy", "/proc/net/ip_tables_names", unix.AF_INET, unix.SOL_IP, 84, 112}
	ipv6     = family{"ip6tables-legacy", "/proc/net/ip6_tables_names", unix.AF_INET6, unix.SOL_IPV6, 136, 168}
	families = []family{ipv4, ipv6}
)

func familyFor(isIPv6 bool) family {
	if isIPv6 {
		return ipv6
	}
	return ipv4
}

// has tells whether a table exists. Reading one that does not would create it.
func (f family) has(table string) bool {
	list, _ := os.ReadFile(f.tableList) // missing while the backend is not loaded
	return slices.Contains(strings.Fields(string(list)), table)
}

// Inspect returns the state of each family that has legacy tables. It creates none.
// Beside an error, it returns what the tables that could be read hold.
func Inspect() ([]State, error) {
	var states []State
	var errs []error
	for _, f := range families {
		names := slices.DeleteFunc([]string{"nat", "filter"}, func(name string) bool { return !f.has(name) })
		if len(names) == 0 {
			continue
		}
		state := State{Program: f.program, IPv6: f == ipv6}
		for _, name := range names {
			t, err := f.read(name)
			if err != nil {
				errs = append(errs, err)
				continue
			}
			state.tables = append(state.tables, t)
			if name == "filter" {
				state.Input, state.InputErr = t.checkInput()
			} else {
				state.nat = t
			}
		}
		states = append(states, state)
	}
	return states, errors.Join(errs...)
}

// checkInput returns INPUT, and tells why our jump could not be written there, if the chain lacks it.
func (t table) checkInput() (Builtin, error) {
	input := Builtin{Name: Input, PolicyDrops: t.policyDrops(unix.NF_INET_LOCAL_IN)}
	found, err := t.decodeFilter()
	if err == nil {
		input = found.builtin(unix.NF_INET_LOCAL_IN)
	}
	if !input.Drops() || input.HasJump() {
		return input, nil
	}
	return input, cmp.Or(err, checkLock())
}
