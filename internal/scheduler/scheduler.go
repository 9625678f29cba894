// Package scheduler holds what we know of the IPVS schedulers that Linux ships.
package scheduler

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Names lists the schedulers in sorted order. Each is the kernel module
// ip_vs_NAME, which a given kernel may have been built without.
var Names = []string{
	"dh", "fo", "lblc", "lblcr", "lc", "mh", "nq", "ovf", "rr", "sed", "sh", "twos", "wlc", "wrr",
}

// Known reports whether name is one of [Names].
func Known(name string) bool {
	return slices.Contains(Names, name)
}

// Weighted returns the scheduler that does the named one's job with weights, or "" if there is none.
func Weighted(name string) string {
	switch name {
	case "rr":
		return "wrr"
	case "lc":
		return "wlc"
	case "dh", "sh": // sh gives a real server as many of its 256 buckets as it weighs, so the last would get none
		return ""
	}
	return name
}

// The scheduler flags as sh and mh read them. No other scheduler has any.
const (
	Fallback = ipvs.Sched1 // pass over a real server of weight 0 instead of refusing its clients
	HashPort = ipvs.Sched2 // hash the client's port as well as its address
)

// HasFlags reports whether the scheduler reads Fallback and HashPort.
func HasFlags(name string) bool { return name == "sh" || name == "mh" }

// Flag returns the flag that ipvsadm knows by this name.
func Flag(name string) (ipvs.Flags, bool) {
	switch name {
	case "flag-1", "sh-fallback", "mh-fallback":
		return Fallback, true
	case "flag-2", "sh-port", "mh-port":
		return HashPort, true
	case "flag-3":
		return ipvs.Sched3, true
	}
	return 0, false
}

// FlagNames lists the scheduler flags of a virtual server, as ipvsadm names them.
func FlagNames(settings ipvs.Settings) []string {
	names := []string{"flag-1", "flag-2", "flag-3"}
	if HasFlags(settings.Scheduler) {
		names[0], names[1] = settings.Scheduler+"-fallback", settings.Scheduler+"-port"
	}
	return slices.DeleteFunc(names, func(name string) bool {
		flag, _ := Flag(name)
		return settings.Flags&flag == 0
	})
}
