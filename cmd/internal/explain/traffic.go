package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/rejection"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file says what the traffic shows: IPVS's counters, and the packets that were rejected.

// Silent reports whether clients have lately sent TCP packets to a real server, and IPVS has seen no reply. It is always
// false unless the real server forwards by NAT.
func Silent(virtual ipvs.Key, r *ipvs.RealServer) bool {
	return virtual.Protocol == ipvs.TCP && r.Forwarding == ipvs.Masquerade && r.Stats.PacketRateIn > 0 && r.Stats.ByteRateOut == 0
}

// trafficOf sums the counters of each real server over several frontends.
func (e *explainer) trafficOf(frontends []*plan.Frontend) map[netip.AddrPort]ipvs.Stats {
	sums := map[netip.AddrPort]ipvs.Stats{}
	for _, f := range frontends {
		for _, r := range e.RealServers[f.Key] {
			sum := sums[r.Addr]
			sum.Connections += r.Stats.Connections
			sum.PacketsIn += r.Stats.PacketsIn
			sum.PacketsOut += r.Stats.PacketsOut
			sums[r.Addr] = sum
		}
	}
	return sums
}

func (e *explainer) explainTraffic(sum ipvs.Stats) {
	if sum.Connections > 0 {
		e.say(3, fmt.Sprintf("So far IPVS has sent it %s with %s, and has seen %s in reply.",
			count(sum.Connections, "connection"), count(sum.PacketsIn, "packet"), count(sum.PacketsOut, "packet")))
	}
}

// mostRejections is how many rejections the text lists.
const mostRejections = 5

// rejectionsHeading begins the last paragraph of NodeLines, if the Service has had rejections.
const rejectionsHeading = "Rejected lately on this node:"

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
		e.say(1, fmt.Sprintf("%s from %s to %s %s, the last at %s: %s.", count(r.Packets, "packet"), client, r.Protocol, r.Frontend, Moment(r.Last), r.Reason))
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
	for i := range e.Plan.Frontends {
		f := &e.Plan.Frontends[i]
		frontends[target{f.Key.Protocol.String(), f.Key.Addr}] = f
		for _, r := range e.RealServers[f.Key] {
			if endpoint := f.Endpoints.Find(r.Addr); endpoint != nil && Silent(f.Key, &r) {
				found = append(found, Endpoint(*endpoint)+" gets packets and does not reply: check the pod, its network policies and the way to its node.")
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
		connections += " to port " + portName(f.Port)
	}
	switch rejection.Name(r.Reason) {
	case rejection.RefusedByEndpoint:
		return fmt.Sprintf("%s reach the pods, and pods answer with a reset. Check the Service's targetPort: the pods must listen on %s, and not only on localhost.",
			connections, cmp.Or(targetPorts(f), "that port"))
	case rejection.NoEndpoint:
		return connections + " were refused, because there was no usable endpoint."
	case rejection.NoLocalEndpoint:
		return connections + " were dropped, because the traffic policy is Local and the node had no usable endpoint."
	case rejection.SourceRange:
		return connections + " were dropped, because their clients are not in loadBalancerSourceRanges or the annotation source-ranges."
	case rejection.NodeSelector:
		return connections + " were dropped, because they came from outside to a node that the node selector leaves out."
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
