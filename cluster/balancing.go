package cluster

import (
	"fmt"
	"strings"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Balancing is what a Service's annotations ask for. The zero value asks for nothing.
type Balancing struct {
	Scheduler    string // one of ipvs.Schedulers
	Flags        *ipvs.Flags
	Weights      []WeightRule
	SlowStart    time.Duration
	DrainTimeout *time.Duration
	// OutlierDetection, unless it is nil, overrules the flag.
	OutlierDetection *bool
	// Direct asks for direct server return.
	Direct bool
	// EndpointMetrics asks for series of each endpoint.
	EndpointMetrics bool
}

// AsksForDirect reports whether the Service asks for direct server return, and has an address that this applies to.
func (s *Service) AsksForDirect() bool { return s.Balancing.Direct && s.HasExternalAddr() }

// DetectsOutliers reports whether dead endpoints are ejected, given the flag for all Services.
func (b Balancing) DetectsOutliers(flag bool) bool {
	if b.OutlierDetection != nil {
		return *b.OutlierDetection
	}
	return flag
}

// WeightRule gives a weight to each of the endpoints that it matches, or a share to all of them together.
type WeightRule struct {
	Subject Subject
	Pattern string // in which * stands for any text
	Weight  uint32
	Share   Share // if it is not 0, it stands in place of Weight
}

// Share is a part of a Service's new connections, in hundredths of a percent.
type Share uint32

// WholeShare is 100%.
const WholeShare Share = 10_000

func (s Share) String() string { return fmt.Sprintf("%g%%", float64(s)/100) }

// Subject is the part of an endpoint that a rule looks at.
type Subject string

// The subjects. Only the first three have a pattern.
const (
	PodName  Subject = "pod"
	NodeName Subject = "node"
	ZoneName Subject = "zone"
	SameNode Subject = "same-node"
	SameZone Subject = "same-zone"
	Anything Subject = "*"
)

// Selector returns the rule's text up to its "=".
func (r WeightRule) Selector() string {
	if r.Pattern == "" {
		return string(r.Subject)
	}
	return string(r.Subject) + ":" + r.Pattern
}

// Relative reports whether the rule matches other endpoints on each node.
func (r WeightRule) Relative() bool { return r.Subject == SameNode || r.Subject == SameZone }

// Matches reports whether the rule covers an endpoint, as seen from a node in a zone. A name that either lacks matches nothing.
func (r WeightRule) Matches(endpoint *Endpoint, node, zone string) bool {
	var name string
	switch r.Subject {
	case Anything:
		return true
	case SameNode:
		return node != "" && endpoint.Node == node
	case SameZone:
		return zone != "" && endpoint.Zone == zone
	case PodName:
		name = endpoint.Pod
	case NodeName:
		name = endpoint.Node
	case ZoneName:
		name = endpoint.Zone
	}
	return name != "" && matches(r.Pattern, name)
}

// matches never goes back, unlike path.Match: it runs for each rule and endpoint, on the sync loop.
func matches(pattern, name string) bool {
	part, rest, starred := strings.Cut(pattern, "*")
	name, found := strings.CutPrefix(name, part)
	if !found || !starred {
		return found && name == ""
	}
	for {
		part, rest, starred = strings.Cut(rest, "*")
		if !starred {
			return strings.HasSuffix(name, part)
		}
		_, name, found = strings.Cut(name, part)
		if !found {
			return false
		}
	}
}
