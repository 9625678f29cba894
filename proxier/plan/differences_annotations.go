package plan

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// kube-proxy ignores our annotations and kube-router's. This file says, for the report of the command `check`, which of
// them begin to count with the switch from kube-proxy, and what a roll-back to kube-proxy changes.

// annotationEffect describes one annotation.
type annotationEffect struct {
	name string // the key without its prefix
	// asked reports whether a Service's settings use the annotation.
	asked func(*cluster.Balancing) bool
	// rollBack says what happens to such a Service under kube-proxy.
	rollBack string
	// counts names the effect that begins with the switch, or returns "" if the annotation has no effect on the plan.
	counts func(*cluster.Balancing, *Plan, *Node) string
}

// always is the field counts of an annotation that has an effect whenever it is asked for.
func always(effect string) func(*cluster.Balancing, *Plan, *Node) string {
	return func(*cluster.Balancing, *Plan, *Node) string { return effect }
}

// annotationEffects has one entry for each annotation. Those whose loss does the most harm come first.
var annotationEffects = []annotationEffect{
	{
		name: "source-ranges", counts: always("source ranges"),
		asked:    func(b *cluster.Balancing) bool { return b.SourceRanges != nil },
		rollBack: "access opens up: every client reaches the NodePorts and external IPs, and only loadBalancerSourceRanges restricts the load-balancer IPs",
	},
	{
		name: "node-selector", counts: always("node selector"),
		asked:    func(b *cluster.Balancing) bool { return b.NodeSelector != nil },
		rollBack: "access opens up: every node serves outside clients, whatever its labels",
	},
	{
		name: "weights", counts: always("weights"),
		asked:    func(b *cluster.Balancing) bool { return len(b.Weights) > 0 },
		rollBack: "all endpoints get equal traffic: a canary's share depends only on its number of pods, and an endpoint with weight 0 gets connections",
	},
	{
		name: "port-ranges", counts: always("port ranges"),
		asked:    func(b *cluster.Balancing) bool { return len(b.PortRanges) > 0 },
		rollBack: "the ranges stop: only the ports in spec.ports are forwarded",
	},
	{
		name: "forwarding", counts: directCounts,
		asked:    func(b *cluster.Balancing) bool { return b.Direct },
		rollBack: "direct server return stops: endpoints no longer see the client's address, unless externalTrafficPolicy is Local",
	},
	{
		name: "udp-per-packet", counts: always("UDP per packet"),
		asked:    func(b *cluster.Balancing) bool { return b.UDPPerPacket },
		rollBack: "all datagrams from one socket go to one endpoint",
	},
	{
		name: "ping", counts: always("ping"),
		asked:    func(b *cluster.Balancing) bool { return b.Ping },
		rollBack: "a ping of the external and load-balancer IPs no longer shows whether the Service has an endpoint",
	},
	{
		name: "scheduler", counts: schedulerCounts,
		asked:    func(b *cluster.Balancing) bool { return b.Scheduler != "" },
		rollBack: "kube-proxy picks endpoints in the same way as for every other Service",
	},
	{
		name: "scheduler-flags", counts: flagsCount,
		asked:    func(b *cluster.Balancing) bool { return b.Flags != nil },
		rollBack: "the Service's own flags no longer decide how clients are hashed to endpoints",
	},
	{
		name: "slow-start", counts: always("slow start"),
		asked:    func(b *cluster.Balancing) bool { return b.SlowStart > 0 },
		rollBack: "a new endpoint gets its full share at once",
	},
	{
		name: "drain-timeout", counts: always("drain timeout"),
		asked:    func(b *cluster.Balancing) bool { return b.DrainTimeout != nil },
		rollBack: "a removed endpoint keeps its open TCP connections with no time limit",
	},
	{
		name: "outlier-detection", counts: always("outlier detection"),
		asked:    func(b *cluster.Balancing) bool { return b.DetectsOutliers(false) },
		rollBack: "an endpoint that does not answer gets connections for as long as it is ready",
	},
	{
		name: "offload", counts: offloadCounts,
		asked:    func(b *cluster.Balancing) bool { return b.Offload },
		rollBack: "long flows are no longer offloaded, so each packet costs more",
	},
	{
		name: "endpoint-metrics", counts: always("endpoint metrics"),
		asked:    func(b *cluster.Balancing) bool { return b.EndpointMetrics },
		rollBack: "the metrics of each endpoint disappear",
	},
}

func directCounts(_ *cluster.Balancing, plan *Plan, _ *Node) string {
	forwarding, inEffect, _ := plan.specialForwarding()
	if !inEffect {
		return ""
	}
	return forwarding
}

func offloadCounts(_ *cluster.Balancing, plan *Plan, _ *Node) string {
	if !slices.ContainsFunc(plan.Frontends, func(f Frontend) bool { return f.Offloads }) {
		return ""
	}
	return "offload"
}

func schedulerCounts(b *cluster.Balancing, _ *Plan, node *Node) string {
	if b.Scheduler == node.Scheduler {
		return ""
	}
	return "scheduler " + b.Scheduler
}

func flagsCount(_ *cluster.Balancing, plan *Plan, _ *Node) string {
	if !ipvs.SchedulerHasFlags(plan.Frontends[0].Settings.Scheduler) {
		return ""
	}
	return "scheduler flags"
}

// annotationsThatCount names the effects of a Service's annotations on its plan, which must have a frontend.
func annotationsThatCount(b *cluster.Balancing, plan *Plan, node *Node) (effects []string) {
	for _, annotation := range annotationEffects {
		if !annotation.asked(b) {
			continue
		}
		if effect := annotation.counts(b, plan, node); effect != "" {
			effects = append(effects, effect)
		}
	}
	return effects
}

// RollBackDifferences lists what a roll-back to kube-proxy would change, for each annotation of each Service. The most
// harmful changes come first. It looks at no plan, because the running proxy may have other flags than the caller knows.
func RollBackDifferences(services []Input) (all []Difference) {
	for _, annotation := range annotationEffects {
		var found []Difference
		for _, in := range services {
			if annotation.asked(&in.Service.Balancing) {
				found = append(found, Difference{in.Service.Name, annotation.name + ": " + annotation.rollBack})
			}
		}
		all = append(all, sortDifferences(found)...)
	}
	return all
}
