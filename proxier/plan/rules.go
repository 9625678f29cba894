package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// ruleMatches tells which of a Service's weight rules applies to an endpoint.
type ruleMatches struct {
	// list holds the Service's rules and then a default rule, which matches every endpoint.
	list       []cluster.WeightRule
	node, zone string
	// selected has the endpoints of each Service that a rule names.
	selected map[string]endpointSet
	known    map[*cluster.Endpoint]int
}

func newRuleMatches(asked []cluster.WeightRule, selected map[string][]*cluster.Slice, node *Node) *ruleMatches {
	list := append(slices.Clone(asked), cluster.WeightRule{Subject: cluster.Anything, Weight: defaultWeight})
	m := &ruleMatches{list: list, node: node.Name, zone: node.Object.Zone, selected: map[string]endpointSet{}, known: map[*cluster.Endpoint]int{}}
	for _, rule := range asked {
		if rule.Subject == cluster.ServiceName {
			m.selected[rule.Pattern] = newEndpointSet(selected[rule.Pattern])
		}
	}
	return m
}

// matches reports whether a rule applies to an endpoint, as seen from a node in a zone.
func (m *ruleMatches) matches(rule cluster.WeightRule, endpoint *cluster.Endpoint, node, zone string) bool {
	if rule.Subject == cluster.ServiceName {
		return m.selected[rule.Pattern].has(endpoint)
	}
	return rule.Matches(endpoint, node, zone)
}

// endpointSet holds the endpoints of a Service, ready or not.
type endpointSet struct {
	pods  sets.Set[string]
	podAt map[netip.Addr]string // the pod is "" if the slice names none
}

func newEndpointSet(endpointSlices []*cluster.Slice) endpointSet {
	set := endpointSet{pods: sets.New[string](), podAt: map[netip.Addr]string{}}
	for _, slice := range endpointSlices {
		for _, endpoint := range slice.Endpoints {
			set.pods.Insert(endpoint.Pod)
			set.podAt[endpoint.Addr] = endpoint.Pod
		}
	}
	return set
}

// has compares the pods' names where both are known, and otherwise the addresses.
// The names also match if the two Services have different IP families, and they tell pods on one host's network apart.
func (s endpointSet) has(endpoint *cluster.Endpoint) bool {
	pod, hasAddr := s.podAt[endpoint.Addr]
	return endpoint.Pod != "" && s.pods.Has(endpoint.Pod) || hasAddr && (pod == "" || endpoint.Pod == "")
}

// first returns the index in list of the first rule that matches the endpoint. The answer is cached, since an endpoint
// is asked about for each of its ports.
func (m *ruleMatches) first(endpoint *cluster.Endpoint) int {
	i, known := m.known[endpoint]
	if !known {
		i = slices.IndexFunc(m.list, func(rule cluster.WeightRule) bool { return m.matches(rule, endpoint, m.node, m.zone) })
		m.known[endpoint] = i
	}
	return i
}

// skipRelative returns the index of the endpoint's rule as if there were no same-node or same-zone rule. first is the index
// of the first rule that matches the endpoint, as seen from this node.
func (m *ruleMatches) skipRelative(first int, endpoint *cluster.Endpoint) int {
	if !m.list[first].Relative() {
		return first
	}
	return first + slices.IndexFunc(m.list[first:], func(rule cluster.WeightRule) bool { return m.matches(rule, endpoint, "", "") })
}

// checkRules reports the weight rules that apply to no endpoint, ready or not. Such a rule is often a typing error, which
// would give a canary pod a full share of the traffic. checkRules also reports rules that fail on some nodes only, because
// of an earlier same-node or same-zone rule or a missing zone label. It reports nothing while the Service has no endpoint.
func (p *planner) checkRules() {
	asked := p.service.Balancing.Weights
	if p.rules == nil || len(asked) == 0 || p.endpoints == (familyCount{}) {
		return
	}
	if hasShares(asked) && p.node.DrawFault != "" {
		p.problem("percentages are only approximate on nodes where %s", p.node.DrawFault)
	}
	// usedHere marks the rules that apply to some endpoint, as seen from this node. used marks the rules that would apply
	// without same-node and same-zone. Those two rules match different endpoints on each node, so they do not make a later
	// rule a mistake.
	usedHere := make([]bool, len(asked)+1)
	used := make([]bool, len(asked)+1)
	zoned := false
	for _, slice := range p.slices {
		for i := range slice.Endpoints {
			endpoint := &slice.Endpoints[i]
			first := p.rules.first(endpoint)
			usedHere[first] = true
			used[p.rules.skipRelative(first, endpoint)] = true
			zoned = zoned || endpoint.Zone != ""
		}
	}
	for i, rule := range asked {
		unmatched := MatchesNoEndpoint(rule)
		takenEarlier := slices.ContainsFunc(asked[:i], func(earlier cluster.WeightRule) bool {
			return earlier.Subject == cluster.Anything || earlier.Selector() == rule.Selector()
		})
		switch {
		case takenEarlier, !used[i] && rule.Pattern != "" && p.anyEndpointMatches(rule):
			p.problem("%s, because earlier rules match its endpoints first", unmatched)
		case !used[i] && rule.Pattern != "":
			p.problem("%s", unmatched)
		case namesPods(rule) && slices.ContainsFunc(asked[:i], cluster.WeightRule.Relative):
			p.problem("%s on some nodes, because an earlier same-node or same-zone rule matches first; move it before that rule", unmatched)
		case rule.Subject == cluster.SameZone && (!zoned || p.node.Object.Zone == ""):
			p.problem("%s", LacksZones(rule))
		case rule.Relative() && !usedHere[i]:
			p.plan.IdleRules = append(p.plan.IdleRules, unmatched+" from this node")
		}
	}
}

// MatchesNoEndpoint returns the problem that a plan has for a weight rule that applies to no endpoint.
func MatchesNoEndpoint(rule cluster.WeightRule) string {
	return fmt.Sprintf("the weight rule %q matches no endpoint", rule.Selector())
}

// LacksZones returns the problem that a plan has for a same-zone rule, if the node or all endpoints have no zone.
func LacksZones(rule cluster.WeightRule) string {
	return MatchesNoEndpoint(rule) + " where Nodes lack the label topology.kubernetes.io/zone"
}

func (p *planner) anyEndpointMatches(rule cluster.WeightRule) bool {
	return slices.ContainsFunc(p.slices, func(slice *cluster.Slice) bool {
		return slices.ContainsFunc(slice.Endpoints, func(e cluster.Endpoint) bool { return p.rules.matches(rule, &e, "", "") })
	})
}
