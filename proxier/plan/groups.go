package plan

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// A group is the endpoints of one weight rule with a percentage, or all the endpoints without a percentage.
//
// Weights alone cannot hold a share. wrr starts its round again after each change of a real server, and serves a heavy endpoint
// many times in a row. The other schedulers go by open connections, or by a coarse hash. So the packet rules draw a group for
// each new connection, and the Service's scheduler picks an endpoint in that group's pool (pools.go).
//
// The frontend's own virtual server still has all endpoints, with the weights of shares.go.
// It serves while our rules are missing, and where whyNoGroups names an obstacle.
type group struct {
	selector  string
	fraction  float64
	endpoints Endpoints
	planner   *planner // has the settings of the group's pool
}

// drawsGroups reports whether the Service's shares are held by pools.
func (p *planner) drawsGroups() bool {
	return p.rules != nil && hasShares(p.service.Balancing.Weights) && p.whyNoGroups() == ""
}

// whyNoGroups returns what keeps the packet rules from drawing a group, as the end of a sentence. It returns "" if nothing does.
func (p *planner) whyNoGroups() string {
	switch {
	case p.service.AffinitySeconds != 0:
		return "under ClientIP affinity" // only IPVS knows whether a client is new
	case p.forDirect:
		return "under direct server return" // all nodes must pick the same endpoint
	case p.node.DrawFault != "":
		return "on a node where " + p.node.DrawFault
	default:
		return ""
	}
}

// groupsOf divides the chosen endpoints into groups. Unless drawsGroups is true, there is one group with all endpoints.
func (p *planner) groupsOf(all Endpoints) []group {
	if !p.drawsGroups() {
		return []group{{fraction: 1, endpoints: all, planner: p}}
	}
	byRule := make([]Endpoints, len(p.rules.list))
	matched := make([]int, len(p.rules.list))
	var rest Endpoints
	for _, e := range all {
		if e.Weight == 0 {
			continue
		}
		e.Weight = 1
		i := p.rules.first(e.Origin)
		matched[i]++
		if p.rules.list[i].Share > 0 {
			byRule[i] = append(byRule[i], e)
		} else {
			rest = append(rest, e)
		}
	}

	var groups []group
	left := 1.0
	for i, fraction := range sharesByRule(p.rules.list, matched) {
		if len(byRule[i]) > 0 {
			groups = append(groups, p.newGroup(p.rules.list[i].Selector(), fraction, byRule[i], nil))
			left -= fraction
		}
	}
	if len(rest) > 0 {
		plain := slices.DeleteFunc(slices.Clone(p.service.Balancing.Weights), func(rule cluster.WeightRule) bool { return rule.Weight == 0 })
		groups = append(groups, p.newGroup("", left, rest, plain))
	}
	return groups
}

// newGroup weighs a group's endpoints as if the Service had only them, and only the given rules.
func (p *planner) newGroup(selector string, fraction float64, endpoints Endpoints, rules []cluster.WeightRule) group {
	service := *p.service
	service.Balancing.Weights = rules
	within := *p
	within.service = &service
	within.rules = nil
	within.chooseSettings(p.node.Scheduler)
	within.weigh(endpoints)
	return group{selector: selector, fraction: fraction, endpoints: endpoints, planner: &within}
}

// hashesClient reports whether a scheduler gives all connections from one address to the same endpoint.
func hashesClient(settings ipvs.Settings) bool {
	return ipvs.SchedulerHasFlags(settings.Scheduler) && settings.Flags&ipvs.SchedHashPort == 0
}
