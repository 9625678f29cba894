package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/rejection"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file says what the traffic shows: IPVS's counters, and the packets that were rejected.

// Silent reports whether clients have lately sent TCP packets to a real server, and IPVS has seen no reply. It is always
// false unless the real server forwards by NAT, and in a pool whose replies may pass IPVS by. planned is the virtual server's plan, or nil.
func Silent(virtual ipvs.Key, planned *plan.Frontend, r *ipvs.RealServer) bool {
	isTCP := virtual.Protocol == ipvs.TCP
	if planned != nil && planned.Pool != nil {
		isTCP = planned.Protocol() == ipvs.TCP && !planned.Pool.HasDNAT
	}
	return isTCP && r.Forwarding == ipvs.Masquerade && r.Stats.PacketRateIn > 0 && r.Stats.ByteRateOut == 0
}

// trafficOf sums the counters of each endpoint over frontends with the same endpoints, and over their pools.
func (e *explainer) trafficOf(frontends []*plan.Frontend) map[netip.AddrPort]ipvs.Stats {
	servers := sets.New[*plan.Frontend]() // frontends share their pools
	for _, f := range frontends {
		servers.Insert(e.virtualServersOf(f)...)
	}
	sums := map[netip.AddrPort]ipvs.Stats{}
	for server := range servers {
		counted := map[netip.AddrPort]*ipvs.Stats{}
		for i, r := range e.RealServers[server.Key] {
			counted[r.Addr] = &e.RealServers[server.Key][i].Stats
		}
		for _, endpoint := range frontends[0].Endpoints {
			if stats := counted[server.RealServerFor(endpoint.Addr)]; stats != nil {
				sum := sums[endpoint.Addr]
				sum.Connections += stats.Connections
				sum.PacketsIn += stats.PacketsIn
				sum.PacketsOut += stats.PacketsOut
				sums[endpoint.Addr] = sum
			}
		}
	}
	return sums
}

func (e *explainer) explainTraffic(f *plan.Frontend, sum ipvs.Stats) {
	var where string
	if e.balancers(f)[0].JoinsPorts() {
		where = ", on all ports together"
	}
	if sum.Connections > 0 {
		e.say(3, fmt.Sprintf("So far IPVS has sent it %s with %s, and has seen %s in reply%s.",
			count(sum.Connections, "connection"), count(sum.PacketsIn, "packet"), count(sum.PacketsOut, "packet"), where))
	}
}

// Destination names where rejected packets went, as in "TCP 10.96.0.10:80" or "10.96.0.20 udp/10000-20000".
func Destination(r output.Rejection) string {
	switch len(r.PortRanges) {
	case 0:
		return r.Protocol + " " + r.Frontend.String()
	case 1:
		return fmt.Sprint(r.Frontend.Addr(), " ", r.PortRanges[0])
	default:
		return fmt.Sprintf("%s %s and %d more", r.Frontend.Addr(), r.PortRanges[0], len(r.PortRanges)-1)
	}
}

// mostRejections is how many rejections the text lists.
const mostRejections = 5

// rejectionsHeading begins the last paragraph of NodeLines, if the Service has had rejections.
const rejectionsHeading = "Recent rejections on this node:"

// WithoutRejections returns an explanation's NodeLines without their list of rejections, for a caller that prints its own.
func WithoutRejections(lines []output.Line) []output.Line {
	if at := slices.Index(lines, output.Line{Text: rejectionsHeading}); at > 0 {
		return lines[:at-1] // an empty line stands before the heading
	}
	return lines
}

func (e *explainer) explainRejections() {
	if len(e.Rejections) == 0 {
		return
	}
	e.say(0, "")
	e.say(0, rejectionsHeading)
	for _, r := range e.Rejections[:min(len(e.Rejections), mostRejections)] {
		client := r.Client.String()
		if r.ClientPod != "" {
			client = r.ClientPod + " (" + client + ")"
		}
		e.say(1, fmt.Sprintf("%s from %s to %s, the last at %s: %s.", count(r.Packets, "packet"), client, Destination(r), Moment(r.Last), r.Reason))
	}
	if more := len(e.Rejections) - mostRejections; more > 0 {
		e.say(1, fmt.Sprintf("--rejected lists %d more.", more))
	}
}

// findings returns the value of output.Explanation.Findings, sorted.
func (e *explainer) findings() (found []string) {
	type target struct {
		protocol string
		addr     netip.AddrPort
	}
	frontends := map[target]*plan.Frontend{}
	for f := range e.Plan.VirtualServers {
		frontends[target{f.Key.Protocol.String(), f.Key.Addr}] = f
		for _, r := range e.RealServers[f.Key] {
			if endpoint := f.EndpointOf(r.Addr); endpoint != nil && Silent(f.Key, f, &r) {
				found = append(found, Endpoint(*endpoint)+" gets packets and does not reply: check the pod, its network policies and the route to its node.")
			}
		}
	}
	type cause struct {
		reason   string
		frontend *plan.Frontend
	}
	told := map[cause]bool{}
	for _, r := range e.Rejections {
		if reason := rejection.Name(r.Reason); reason == rejection.InvalidSegment || reason == rejection.SchedulerChange {
			continue // a Service that works has these too
		}
		if c := (cause{r.Reason, frontends[target{r.Protocol, r.Frontend}]}); !told[c] {
			told[c] = true
			found = append(found, finding(r, c.frontend))
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// finding says what a rejection means. f is nil if the Service has no such frontend now.
func finding(r output.Rejection, f *plan.Frontend) string {
	connections := "Connections"
	if f != nil {
		connections += " to " + portName(f.Port)
	}
	switch rejection.Name(r.Reason) {
	case rejection.RefusedByEndpoint:
		if f != nil && len(f.Ranges) > 0 {
			return connections + " reach the pods, but the pods answer with a reset. The pods must listen on the port that the client asks for, and not only on localhost."
		}
		return fmt.Sprintf("%s reach the pods, but the pods answer with a reset. Check the Service's targetPort: the pods must listen on %s, and not only on localhost.",
			connections, cmp.Or(targetPorts(f), "that port"))
	case rejection.NoEndpoint:
		return connections + " were refused, because there was no usable endpoint."
	case rejection.NoLocalEndpoint:
		return connections + " were dropped, because the traffic policy is Local and the node had no usable endpoint."
	case rejection.SourceRange:
		return connections + " were dropped, because their clients are not in loadBalancerSourceRanges or the annotation source-ranges."
	case rejection.NodeSelector:
		return connections + " were dropped, because they came from outside to a node that the node selector does not match."
	case rejection.UndeclaredPort:
		return "Connections were refused, because they went to a port that the Service does not have."
	default:
		return fmt.Sprintf("%s had packets rejected, for the reason %s.", connections, r.Reason)
	}
}

// targetPorts names the ports to which a frontend sends connections. It returns "" if there are none.
func targetPorts(f *plan.Frontend) string {
	if f == nil || len(f.Endpoints) == 0 {
		return ""
	}
	var ports []string
	for _, endpoint := range f.Endpoints {
		ports = append(ports, fmt.Sprint(endpoint.Addr.Port()))
	}
	slices.Sort(ports)
	return "port " + either(slices.Compact(ports))
}
