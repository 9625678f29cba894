// Package scheduler names the IPVS schedulers that Linux ships.
package scheduler

import "slices"

// Names lists the schedulers in sorted order. Each is the kernel module
// ip_vs_NAME, which a given kernel may have been built without.
var Names = []string{
	"dh", "fo", "lblc", "lblcr", "lc", "mh", "nq", "ovf", "rr", "sed", "sh", "twos", "wlc", "wrr",
}

// Known reports whether name is one of [Names].
func Known(name string) bool {
	return slices.Contains(Names, name)
}
