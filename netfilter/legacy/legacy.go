// Package legacy reads and edits the tables of iptables' legacy backend, which netlink does not reach.
// It has the wire format of ip_tables.h and ip6_tables.h, and the lock. It knows none of our rules.
package legacy

import (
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

	tables []rawTable
}

// Mentions reports whether the nat or the filter table has a string that ends in text, such as a chain's name or a comment.
func (s State) Mentions(text string) bool {
	return slices.ContainsFunc(s.tables, func(t rawTable) bool { return t.names(text) })
}

// Table decodes the table "nat" or "filter". A table that is missing, or could not be read, has no entries.
// If decoding fails, PolicyDrops still works on the result.
func (s State) Table(name string) (Table, error) {
	for _, t := range s.tables {
		if cString(t.info.Name[:]) == name {
			return t.decode()
		}
	}
	return Table{}, nil
}

// Family holds what differs between ip_tables.h and ip6_tables.h.
type Family struct {
	// Program is the command that edits the tables.
	Program       string
	tableList     string
	domain, level int
	// The sizes of struct ipt_ip, with which an entry starts, and of struct ipt_entry.
	sizeofIP, sizeofEntry int
}

// The families.
var (
	IPv4     = Family{"iptables-legacy", "/proc/net/ip_tables_names", unix.AF_INET, unix.SOL_IP, 84, 112}
	IPv6     = Family{"ip6tables-legacy", "/proc/net/ip6_tables_names", unix.AF_INET6, unix.SOL_IPV6, 136, 168}
	Families = []Family{IPv4, IPv6}
)

// FamilyFor returns IPv6 or IPv4.
func FamilyFor(isIPv6 bool) Family {
	if isIPv6 {
		return IPv6
	}
	return IPv4
}

// tables lists the tables that exist. Reading a missing table would create it (xt_find_table_lock).
func (f Family) tables() []string {
	list, _ := os.ReadFile(f.tableList) // missing while the backend is not loaded
	return strings.Fields(string(list))
}

func (f Family) has(table string) bool { return slices.Contains(f.tables(), table) }

// Inspect returns the state of each family that has legacy tables. It creates none.
// If a table cannot be read, Inspect returns an error together with the content of the other tables.
func Inspect() ([]State, error) {
	var states []State
	var errs []error
	for _, f := range Families {
		tables := f.tables()
		names := slices.DeleteFunc([]string{"nat", "filter"}, func(name string) bool { return !slices.Contains(tables, name) })
		if len(names) == 0 {
			continue
		}
		state := State{Program: f.Program, IPv6: f == IPv6}
		for _, name := range names {
			t, err := f.read(name)
			if err != nil {
				errs = append(errs, err)
				continue
			}
			state.tables = append(state.tables, t)
		}
		states = append(states, state)
	}
	return states, errors.Join(errs...)
}
