package explain

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file explains port ranges and shares. Pools serve both (plan/pools.go), but the text speaks only of what the annotations say.

// balancers returns the virtual servers that get a frontend's new connections: its pools, or else its own.
func (e *explainer) balancers(f *plan.Frontend) []plan.PoolUse {
	if f.Choice == nil {
		return []plan.PoolUse{{Frontend: f, Fraction: 1}}
	}
	return e.pools[f.Key][:len(f.Choice.Shares)]
}

// balancerOf returns the virtual server that gives an endpoint its new connections, and the endpoint as that has it.
// The endpoint is nil if it gets none.
func (e *explainer) balancerOf(f *plan.Frontend, addr netip.AddrPort) (plan.PoolUse, *plan.Endpoint) {
	for _, balancer := range e.balancers(f) {
		if endpoint := balancer.Endpoints.Find(balancer.RealServerFor(addr)); endpoint != nil && endpoint.Weight > 0 {
			return balancer, endpoint
		}
	}
	return plan.PoolUse{}, nil
}

// virtualServersOf returns all virtual servers that may have connections of a frontend.
func (e *explainer) virtualServersOf(f *plan.Frontend) (servers []*plan.Frontend) {
	for _, pool := range e.pools[f.Key] {
		servers = append(servers, pool.Frontend)
	}
	return append(servers, f)
}

// Group names the endpoints of a pool that holds a share.
func Group(pool *plan.Pool) string {
	if pool.Group == "" {
		return "the other endpoints"
	}
	return pool.Group
}

// GroupShare says what a group gets, as in "pod:canary gets 10%".
func GroupShare(pool plan.PoolUse) string {
	verb := "gets"
	if pool.Pool.Group == "" {
		verb = "get"
	}
	return fmt.Sprintf("%s %s %.4g%%", Group(pool.Pool), verb, 100*pool.Fraction)
}

// groupsPrefix begins the line that lists the groups' shares.
const groupsPrefix = "The connections are divided between groups"

// IsAboutShares reports whether a line speaks of the shares in a list of endpoints, and not of one endpoint.
func IsAboutShares(line output.Line) bool {
	return strings.HasPrefix(line.Text, groupsPrefix) || strings.HasPrefix(line.Text, "These shares are exact")
}

func (e *explainer) explainGroups(f *plan.Frontend) {
	groups := e.balancers(f)
	if len(groups) < 2 || e.isLocalOnAnyNode(f) || e.sharesUnknown {
		return
	}
	var shares []string
	for _, group := range groups {
		shares = append(shares, GroupShare(group))
	}
	how := ""
	if f.Choice.ByClient {
		how = ", by a hash of the client's address"
	}
	e.say(2, fmt.Sprintf("%s%s: %s.", groupsPrefix, how, strings.Join(shares, ", ")))
}

// Ranges spells port ranges as the annotation does.
func Ranges(ranges []cluster.PortRange) (texts []string) {
	for _, r := range ranges {
		texts = append(texts, r.String())
	}
	return texts
}

// explainRanges lists a frontend's ranges, and the Service's own ports in them. Plan.Reserved has what is left to others.
func (e *explainer) explainRanges(f *plan.Frontend) {
	if len(f.Ranges) == 0 {
		return
	}
	e.say(1, fmt.Sprintf("The port ranges are %s. A connection keeps its destination port.", strings.Join(Ranges(f.Ranges), ", ")))
	declared := slices.DeleteFunc(e.Service.DeclaredPorts(), func(port cluster.PortRange) bool {
		return port.Protocol != f.Key.Protocol || !slices.ContainsFunc(e.Service.Balancing.PortRanges, port.Overlaps)
	})
	if len(declared) > 0 {
		e.say(1, fmt.Sprintf("The Service declares these ports separately, so they are not part of the ranges: %s.", strings.Join(Ranges(declared), ", ")))
	}
}

// portsOf returns a frontend's port, or the span from its lowest to its highest port.
func portsOf(f *plan.Frontend) string {
	first := f.Key.Addr.Port()
	if len(f.Ranges) > 0 && f.Ranges[len(f.Ranges)-1].Last != first {
		return fmt.Sprintf("%d-%d", first, f.Ranges[len(f.Ranges)-1].Last)
	}
	return fmt.Sprint(first)
}
