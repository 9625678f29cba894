package cluster

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Balancing holds the settings from a Service's annotations. The zero value means that no annotation changes a setting.
type Balancing struct {
	Scheduler    string // one of ipvs.Schedulers
	Flags        *ipvs.Flags
	Weights      []WeightRule
	SlowStart    time.Duration
	DrainTimeout *time.Duration
	// OutlierDetection overrides the flag --outlier-detection for this Service. It is nil without the
	// annotation.
	OutlierDetection *bool
	// Direct asks for direct server return: an endpoint's replies go straight to the client, not back through IPVS.
	Direct bool
	// EndpointMetrics asks for separate metrics for each endpoint of the Service.
	EndpointMetrics bool
	// PortRanges are forwarded to the same port of an endpoint. They are sorted by protocol and port, and no two overlap or touch.
	PortRanges []PortRange
	// UDPPerPacket has each datagram balanced anew.
	UDPPerPacket bool
	// Offload has the later packets of long flows forwarded by an nftables flowtable.
	Offload bool
	// SourceRanges lists the clients that may reach the NodePorts, external IPs and load-balancer IPs. It is nil without the
	// annotation. With it, each IP family has at least one range: NoSource4 or NoSource6, if the annotation gives it no valid one.
	SourceRanges []netip.Prefix
	// NodeSelector selects the nodes that serve outside clients. It is nil without the annotation.
	NodeSelector labels.Selector
	// Ping has the external and load-balancer IPs answer ping.
	Ping bool
}

// AsksForDirect reports whether the Service asks for direct server return and has an external or load-balancer IP to
// bind. Direct server return applies only to external and load-balancer IPs.
func (s *Service) AsksForDirect() bool { return s.Balancing.Direct && s.HasExternalAddr() }

// DetectsOutliers reports whether outlier detection is on for the Service. The annotation decides. Without the
// annotation, the result is flag, which is the value of --outlier-detection.
func (b Balancing) DetectsOutliers(flag bool) bool {
	if b.OutlierDetection != nil {
		return *b.OutlierDetection
	}
	return flag
}

// WeightRule is one rule of the weights annotation. It gives Weight to each endpoint that it matches, or
// divides Share among all the endpoints that it matches.
type WeightRule struct {
	Subject Subject
	Pattern string // the name to match; * stands for any text
	Weight  uint32
	Share   Share // used instead of Weight, unless Share is 0
}

// Share is a part of a Service's new connections, in hundredths of a percent.
type Share uint32

// WholeShare is 100%.
const WholeShare Share = 10_000

func (s Share) String() string { return fmt.Sprintf("%g%%", float64(s)/100) }

// Subject is the part of an endpoint that a rule looks at.
type Subject string

// The subjects of a rule. Only PodName, NodeName, ZoneName and ServiceName use a Pattern.
const (
	PodName  Subject = "pod"
	NodeName Subject = "node"
	ZoneName Subject = "zone"
	SameNode Subject = "same-node"
	SameZone Subject = "same-zone"
	Anything Subject = "*"
	// ServiceName selects the endpoints that another Service of the same namespace has. Its Pattern is that Service's name, with no star.
	ServiceName Subject = "service"
)

// Selector returns the rule's text up to its "=".
func (r WeightRule) Selector() string {
	if r.Pattern == "" {
		return string(r.Subject)
	}
	return string(r.Subject) + ":" + r.Pattern
}

// Relative reports whether the endpoints that the rule matches depend on which node evaluates the rule.
func (r WeightRule) Relative() bool { return r.Subject == SameNode || r.Subject == SameZone }

// Matches reports whether the rule applies to endpoint. The arguments node and zone say where the proxy runs.
// An empty pod, node or zone name never matches. Nor does a rule with the subject ServiceName, which needs that Service's slices.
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

// matches reports whether name fits pattern, in which * stands for any text. Unlike path.Match, it never
// backtracks. That matters because the sync loop calls matches for every rule and every endpoint.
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
