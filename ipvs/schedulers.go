package ipvs

import (
	"maps"
	"slices"
)

// picks describes, for each scheduler, which endpoint gets a new connection.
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

// SchedulerPicks describes the scheduler's choice, in words that complete the sentence "A new connection goes to".
func SchedulerPicks(name string) string { return picks[name] }

// SchedulerHashes reports whether the scheduler picks from a hash table. That table depends on the order of the real servers.
func SchedulerHashes(name string) bool { return name == "sh" || name == "mh" || name == "dh" }

// SchedulerTakesTurns reports whether the scheduler picks the same real server several times in a row.
// The number of times is the real server's weight, divided by the greatest common divisor of all weights.
func SchedulerTakesTurns(name string) bool { return name == "wrr" || name == "mh" }

// MaglevSlots is the size of mh's hash table with the kernel's default CONFIG_IP_VS_MH_TAB_INDEX.
// mh fails if a virtual server has more real servers than slots.
const MaglevSlots = 4093

// MaglevTurns is the most slots that one real server gets in each round while mh fills a table of the default size.
// mh scales larger weights down (ip_vs_mh_shift_weight), so no real server gets more than 63 times the share of another.
const MaglevTurns = 63

// WeightedScheduler returns the variant of a scheduler that respects weights: wrr for rr, and wlc for lc. It returns
// "" for dh and sh, which have no such variant, and any other name unchanged.
func WeightedScheduler(name string) string {
	switch name {
	case "rr":
		return "wrr"
	case "lc":
		return "wlc"
	case "dh", "sh": // sh gives each real server as many of its 256 buckets as its weight, so the last real servers would get none
		return ""
	}
	return name
}

// The meaning of the scheduler flags for sh and mh. No other scheduler reads the flags.
const (
	SchedFallback = Sched1 // skip a real server of weight 0 instead of refusing its clients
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
