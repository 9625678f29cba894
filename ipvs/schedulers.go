package ipvs

import (
	"maps"
	"slices"
)

// picks says of each scheduler where it sends a new connection.
var picks = map[string]string{
	"rr":    "each endpoint in turn",
	"wrr":   "each endpoint in turn, by weight",
	"lc":    "the endpoint with the fewest connections through this node",
	"wlc":   "the endpoint with the fewest connections through this node, by weight",
	"sed":   "the endpoint with the fewest established connections through this node, by weight",
	"nq":    "an idle endpoint, or else the one with the fewest established connections through this node, by weight",
	"twos":  "the less busy of two endpoints that are drawn by weight",
	"mh":    "the endpoint that the client hashes to",
	"sh":    "the endpoint that the client hashes to",
	"fo":    "only the endpoint with the highest weight",
	"dh":    "only the endpoint that the Service's address hashes to, and is refused while that one drains",
	"lblc":  "one endpoint, until that has more connections than its weight",
	"lblcr": "one endpoint, and to more once that has more connections than its weight",
	"ovf":   "the heaviest endpoint that has no more connections than its weight, and is refused if there is none",
}

// Schedulers lists the schedulers in sorted order. Each is the kernel module
// ip_vs_NAME, which a given kernel may have been built without.
var Schedulers = slices.Sorted(maps.Keys(picks))

// KnownScheduler reports whether name is one of [Schedulers].
func KnownScheduler(name string) bool { return picks[name] != "" }

// SchedulerPicks ends the sentence "A new connection goes to".
func SchedulerPicks(name string) string { return picks[name] }

// SchedulerHashes reports whether the scheduler builds a table, which depends on the order of the real servers.
func SchedulerHashes(name string) bool { return name == "sh" || name == "mh" || name == "dh" }

// SchedulerTakesTurns reports whether the scheduler serves a real server as many times
// in a row as it weighs, over the weights' greatest common divisor.
func SchedulerTakesTurns(name string) bool { return name == "wrr" || name == "mh" }

// SchedulerSharesByWeight reports whether the scheduler's real servers get connections in the ratio of their weights.
func SchedulerSharesByWeight(name string) bool {
	return slices.Contains([]string{"wrr", "wlc", "sed", "nq", "twos", "mh"}, name)
}

// MaglevSlots is the size of mh's table in a stock kernel. It fails with more real servers.
const MaglevSlots = 4093

// MaglevTurns is the most slots that mh gives one real server in a round of a stock kernel's table, and so its widest ratio of shares.
const MaglevTurns = 63

// WeightedScheduler returns the scheduler that does the named one's job with weights, or "" if there is none.
func WeightedScheduler(name string) string {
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
	SchedFallback = Sched1 // pass over a real server of weight 0 instead of refusing its clients
	SchedHashPort = Sched2 // hash the client's port as well as its address
)

// SchedulerHasFlags reports whether the scheduler reads SchedFallback and SchedHashPort.
func SchedulerHasFlags(name string) bool { return name == "sh" || name == "mh" }

// SchedulerFlag returns the flag that ipvsadm knows by this name.
func SchedulerFlag(name string) (Flags, bool) {
	switch name {
	case "flag-1", "sh-fallback", "mh-fallback":
		return SchedFallback, true
	case "flag-2", "sh-port", "mh-port":
		return SchedHashPort, true
	case "flag-3":
		return Sched3, true
	}
	return 0, false
}

// SchedulerFlagNames lists the scheduler flags of a virtual server, as ipvsadm names them.
func SchedulerFlagNames(settings Settings) []string {
	names := []string{"flag-1", "flag-2", "flag-3"}
	if SchedulerHasFlags(settings.Scheduler) {
		names[0] = settings.Scheduler + "-fallback"
		names[1] = settings.Scheduler + "-port"
	}
	return slices.DeleteFunc(names, func(name string) bool {
		flag, _ := SchedulerFlag(name)
		return settings.Flags&flag == 0
	})
}
