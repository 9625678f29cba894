package explain

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// From limits an explanation to one kind of client, or to the client with one address. The zero value stands for all
// clients.
type From struct {
	Addr netip.Addr
	kind []plan.Client // one element, or none
}

// ParseFrom parses "pod", "node", "outside" or an IP address.
func ParseFrom(text string) (From, error) {
	if kind := slices.Index([]string{plan.FromPod: "pod", plan.FromNode: "node", plan.FromOutside: "outside"}, text); kind >= 0 {
		return From{kind: []plan.Client{plan.Client(kind)}}, nil
	}
	addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil {
		return From{}, fmt.Errorf("%q is not pod, node, outside or an IP address", text)
	}
	return From{Addr: addr.Unmap().WithZone("")}, nil
}

// clients returns the kinds of client to explain. For an address, that is the kind which the node's rules take it for.
func (e *explainer) clients() []plan.Client {
	addr := e.From.Addr
	pods := e.Node.Pods()
	switch {
	case e.From.kind != nil:
		return e.From.kind
	case !addr.IsValid():
		return []plan.Client{plan.FromPod, plan.FromNode, plan.FromOutside}
	case e.scope == anyNode:
		return []plan.Client{plan.FromPod, plan.FromOutside}
	case addr.IsLoopback() || slices.Contains(e.Node.Local, addr):
		return []plan.Client{plan.FromNode}
	case inRanges(pods.CIDRs, addr) || inRanges(e.Node.Object.PodCIDRs, addr):
		return []plan.Client{plan.FromPod}
	default:
		return []plan.Client{plan.FromOutside}
	}
}

func inRanges(ranges []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}
