// Package job is what the benchmark's host asks of its agent in a guest.
package job

import (
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
)

// A Step is a measurement that yields one or more figures.
type Step string

// The steps. Floor, Direct, Packets and FirstBoot are each a whole job. Every other job begins with ColdStart.
const (
	Floor         Step = "floor"
	Direct        Step = "direct"
	Packets       Step = "packets"
	FirstBoot     Step = "first-boot"
	ColdStart     Step = "cold-start"
	RestartWrites Step = "restart-writes"
	Rate          Step = "rate"
	Change        Step = "change"
	Restart       Step = "restart"
	Memory        Step = "memory"
	DeadEndpoint  Step = "dead-endpoint"
	PortRanges    Step = "port-ranges"
	Shares        Step = "shares"
	Audit         Step = "audit"
	Idle          Step = "idle"
	Dump          Step = "dump"
	Burst         Step = "burst"
	BigService    Step = "big-service"
	UDP           Step = "udp"
	DeleteAll     Step = "delete-all"
)

// Basics are the steps that need no option.
var Basics = []Step{Floor, Direct, Packets, FirstBoot, ColdStart, RestartWrites, Rate, Change, Restart, Memory, DeadEndpoint, PortRanges, Shares}

// Extras are the steps that only ipvs-proxy takes, at one size, in this order.
var Extras = []Step{Audit, Idle, Dump, Burst, BigService, UDP, DeleteAll}

// A Job is one contender at one size, on a fresh guest. The agent answers with
// one report.Result a line, in JSON.
type Job struct {
	Contender report.Contender
	Services  int
	Steps     []Step
	Changes   int    // how often Change repeats
	Program   string // the proxy
	Share     string // the folder that holds the kubeconfigs and takes profiles
	Profile   bool
}
