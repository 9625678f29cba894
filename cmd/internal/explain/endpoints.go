package explain

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// groupByEndpoints returns, for each frontend that is not lost, all frontends with the same port and endpoints, in the
// order given. A frontend without endpoints is alone in its group.
func groupByEndpoints(frontends []*plan.Frontend, lost map[ipvs.Key]cluster.Name) map[*plan.Frontend][]*plan.Frontend {
	groupsOfPort := map[cluster.ServicePort][][]*plan.Frontend{}
	for _, f := range frontends {
		if _, isLost := lost[f.Key]; isLost {
			continue
		}
		groups := groupsOfPort[*f.Port]
		i := slices.IndexFunc(groups, func(group []*plan.Frontend) bool {
			return len(f.Endpoints) > 0 && slices.Equal(f.Endpoints, group[0].Endpoints)
		})
		if i < 0 {
			groupsOfPort[*f.Port] = append(groups, []*plan.Frontend{f})
		} else {
			groups[i] = append(groups[i], f)
		}
	}
	groupOf := map[*plan.Frontend][]*plan.Frontend{}
	for _, groups := range groupsOfPort {
		for _, group := range groups {
			for _, f := range group {
				groupOf[f] = group
			}
		}
	}
	return groupOf
}

// explainEndpoints lists the endpoints of f. Their traffic is the sum over alike, the frontends for which this list stands.
func (e *explainer) explainEndpoints(f *plan.Frontend, alike []*plan.Frontend) {
	endpoints := slices.Concat(f.Endpoints, f.Unmatched(e.Slices))
	switch {
	case len(endpoints) > 0:
	case e.View.Stale:
		e.say(1, "This node knows no endpoint of this IP family, but its view of the cluster is stale. First restore the node's connection to the API server. The proxy's log has the error.")
		return
	default:
		e.say(1, "No EndpointSlice has an endpoint of this IP family: check the selector, and check that the pods have IP addresses.")
		return
	}
	e.say(1, "Endpoints, and their shares of new connections:")
	e.explainGroups(f)
	totals := map[*plan.Frontend]uint64{}
	for _, balancer := range e.balancers(f) {
		totals[balancer.Frontend] = balancer.Endpoints.TotalWeight()
	}
	traffic := e.trafficOf(alike)
	for _, endpoint := range endpoints {
		if e.sharesUnknown && endpoint.Origin.Ready {
			e.say(2, Endpoint(endpoint)+" is ready. Its share depends on the weight rules.")
			continue
		}
		e.say(2, fmt.Sprintf("%s %s: it %s.", Endpoint(endpoint), e.share(f, endpoint.Addr, totals), endpoint.Why()))
		if e.scope == thisNode {
			e.explainPeriod(f, endpoint)
			e.explainTraffic(f, traffic[endpoint.Addr])
		}
		e.explainSuspect(endpoint)
	}
	balancers := e.balancers(f)
	cycle := balancers[0].Endpoints.Cycle()
	if len(balancers) == 1 && balancers[0].Settings.Scheduler == "wrr" && cycle > longCycle && cycle > 2*uint64(len(f.Endpoints)) && !e.isLocalOnAnyNode(f) {
		e.say(1, fmt.Sprintf("These shares are exact over every %d connections. The endpoints with higher weights get their connections first.", cycle))
	}
}

// A wrr cycle of more than longCycle connections gets a remark, because a short test would not show the shares. The cycle
// must also be longer than twice the number of endpoints.
const longCycle = 20

// share says how many of a frontend's new connections an endpoint gets. totals has the sum of the weights in each balancer.
func (e *explainer) share(f *plan.Frontend, addr netip.AddrPort, totals map[*plan.Frontend]uint64) string {
	balancer, endpoint := e.balancerOf(f, addr)
	if endpoint == nil {
		return "gets none"
	}
	inGroup := balancer.Fraction < 1
	switch name := balancer.Settings.Scheduler; {
	case e.isLocalOnAnyNode(f):
		return "gets the connections of its own node"
	case name == "rr" || name == "wrr" || inGroup && len(balancer.Endpoints) == 1:
		return fmt.Sprintf("gets %.3g%%", 100*balancer.Fraction*float64(endpoint.Weight)/float64(totals[balancer.Frontend]))
	case inGroup:
		return fmt.Sprintf("may get some of its group's %.4g%% (weight %d)", 100*balancer.Fraction, endpoint.Weight)
	default:
		return fmt.Sprintf("may get some (weight %d)", endpoint.Weight)
	}
}

func (e *explainer) explainPeriod(f *plan.Frontend, endpoint plan.Endpoint) {
	if e.Period == nil {
		return
	}
	servers := e.virtualServersOf(f)
	if balancer, chosen := e.balancerOf(f, endpoint.Addr); chosen != nil {
		servers = []*plan.Frontend{balancer.Frontend} // it may also drain in a pool that it has left
	}
	for _, server := range servers {
		if period := e.Period(server, server.RealServerFor(endpoint.Addr)); period != "" {
			e.say(3, "It "+period+".")
			return
		}
	}
}

// explainSuspect says why an endpoint that leaves connections unanswered still gets new ones.
func (e *explainer) explainSuspect(endpoint plan.Endpoint) {
	addr := endpoint.Addr.Addr()
	_, found := e.Ejections[addr]
	switch why := e.Suspects[addr]; {
	case endpoint.Weight == 0 || !e.detectsOutliers():
	case found:
		e.say(3, "It has left connections unanswered. It is not ejected for this address and port, because too few other endpoints are usable.")
	case why != 0:
		e.say(3, fmt.Sprintf("It has left connections unanswered. It is not ejected, because %s.", why))
	}
}
