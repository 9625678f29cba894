// Package job is what the benchmark's host asks of its agent in a guest.
package job

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
)

// A Step is a measurement that yields one or more figures.
type Step string

// The steps. Floor, Direct and Packets are each a whole job. Every other job begins with ColdStart or FirstBoot.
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
	HostSockets   Step = "host-sockets"
	ManyDead      Step = "many-dead"
	DeadNode      Step = "dead-node"
	Nodes         Step = "nodes"
	NodesAtRest   Step = "nodes-at-rest"
)

// Basics are the steps that need no option.
var Basics = []Step{Floor, Direct, Packets, FirstBoot, ColdStart, RestartWrites, Rate, Change, Restart, Memory, DeadEndpoint, PortRanges, Shares}

// Extras are the steps that run at one size, if an option asks for them.
var Extras = slices.Concat(ScaleExtras, StressExtras)

// ScaleExtras follow the basic steps in their guest, in this order.
var ScaleExtras = []Step{Audit, Idle, Dump, Burst, BigService, UDP, DeleteAll}

// StressExtras share a guest of their own, in this order.
var StressExtras = []Step{HostSockets, ManyDead, DeadNode, Nodes, NodesAtRest}

// A Job is one contender at one size, on a fresh guest. The agent answers with
// one Message a line, in JSON.
type Job struct {
	Contender report.Contender
	Services  int
	Steps     []Step
	Changes   int    // how often Change repeats
	Program   string // the proxy
	Share     string // the folder that holds the kubeconfigs and takes profiles
	Profile   bool
	NFT       string // the nft for kube-proxy to run, or empty for this machine's
}

// A Message is a line of the agent's output. One of its fields is set.
type Message struct {
	Result *report.Result
	// CreateNodes asks the host to create fleet.ManyWorkers Nodes, and to post their statuses until the job ends.
	CreateNodes bool
}
