package source

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

const (
	annotationPrefix = "ipvs-proxy/"

	keyScheduler = annotationPrefix + "scheduler"
	keyFlags     = annotationPrefix + "scheduler-flags"
	keyWeights   = annotationPrefix + "weights"

	keySourceRanges = annotationPrefix + "source-ranges"

	routerScheduler = "kube-router.io/service.scheduler"
	routerFlags     = "kube-router.io/service.schedflags"

	maxDuration = 24 * time.Hour
)

// Annotation is a Service annotation that the proxy reads.
type Annotation struct {
	Key     string `json:"key"`
	Example string `json:"example"` // a valid value
	Meaning string `json:"meaning"`

	alias string                                 // another key, which is read only if the Service lacks Key
	read  func(*cluster.Balancing, string) error // changes nothing if it fails, except for readSourceRanges
	// ifInvalid says what follows from an invalid value. The default is "is ignored".
	ifInvalid func(cluster.Balancing) string
	// guesses returns what the author of an invalid value may have meant. The default is guessWords.
	guesses func(string) []string
}

// name returns the key without its prefix.
func (a Annotation) name() string { return strings.TrimPrefix(a.Key, annotationPrefix) }

// Annotations returns the annotations that the proxy reads.
func Annotations() []Annotation { return slices.Clone(annotations) }

// deploy/admission-policy.yaml must reject the values that the read functions reject, so the policy and the functions
// are both tested against testdata/annotations.yaml.
var annotations = []Annotation{
	{
		Key: keyScheduler, alias: routerScheduler, Example: "lc", read: readScheduler,
		Meaning: "How an endpoint is picked for a new connection: " + strings.Join(ipvs.Schedulers, ", ") + ".",
	},
	{
		Key: keyFlags, Example: "mh-port", read: readFlags,
		Meaning: "Options for the schedulers mh and sh. With mh-port or sh-port, the scheduler hashes the client's port as well as the client's address.",
	},
	{
		Key: keyWeights, Example: exampleRule, read: readWeights,
		Meaning: "Rules, separated by commas. A rule gives a group of endpoints a percentage of the new connections, or gives each endpoint in the group a weight. " +
			"A group is pod:NAME, node:NAME, zone:NAME, service:NAME, same-node, same-zone or *. The NAME of a pod, node or zone may contain the wildcard *.",
	},
	{
		Key: annotationPrefix + "slow-start", Example: "1m", read: readSlowStart,
		Meaning: "How long a new endpoint takes to reach its full weight, up to 24h.",
	},
	{
		Key: annotationPrefix + "drain-timeout", Example: "5m", read: readDrainTimeout,
		Meaning: "How long a removed endpoint keeps its open connections, up to 24h. With 0s, the connections are cut at once.",
	},
	{
		Key: annotationPrefix + "outlier-detection", Example: "true", read: readOutlierDetection,
		Meaning: "Whether to stop sending new connections to endpoints that do not answer: true or false. It overrides the proxy's flag --outlier-detection.",
	},
	{
		Key: annotationPrefix + "forwarding", Example: "direct", read: readForwarding,
		Meaning: "Either nat (the default) or direct. With direct, endpoints reply straight to outside clients, unless the proxy runs with --direct-forwarding=off.",
	},
	{
		Key: annotationPrefix + "endpoint-metrics", Example: "true", read: readEndpointMetrics,
		Meaning: "Whether to export metrics for each endpoint: true or false.",
	},
	{
		Key: annotationPrefix + "port-ranges", Example: "udp/10000-20000, tcp/5000-5010", read: readPortRanges, guesses: guessUnquoted,
		Meaning: "Ranges of ports to forward on the ClusterIP, external IPs and load-balancer IPs. Each port goes to the same port of an endpoint. Up to 64 ranges of tcp, udp or sctp.",
	},
	{
		Key: annotationPrefix + "udp-per-packet", Example: "true", read: readUDPPerPacket,
		Meaning: "Whether to pick an endpoint for each UDP datagram instead of each flow: true or false.",
	},
	{
		Key: keySourceRanges, Example: "192.0.2.0/24, 2001:db8::/32", read: readSourceRanges, ifInvalid: describeClosed,
		Meaning: "The only clients that may reach the NodePorts, external IPs and load-balancer IPs. Up to 1,000 CIDRs. An invalid entry allows no client.",
	},
	{
		Key: annotationPrefix + "node-selector", Example: "node-role.kubernetes.io/edge", read: readNodeSelector, guesses: guessNodeSelector,
		ifInvalid: func(cluster.Balancing) string { return "is ignored, so every node serves outside clients" },
		Meaning:   "Only the nodes with these labels serve outside clients. Write a label selector, as for kubectl get nodes -l.",
	},
	{
		Key: annotationPrefix + "ping", Example: "true", read: readPing,
		Meaning: "Whether the external and load-balancer IPs answer ping while the Service has an endpoint: true or false.",
	},
	{
		Key: annotationPrefix + "offload", Example: "true", read: readOffload,
		Meaning: "Whether to speed up long connections to the ClusterIP with an nftables flowtable: true or false.",
	},
}

func balancing(given map[string]string, bad *problems) (b cluster.Balancing) {
	for _, annotation := range annotations {
		key := annotation.Key
		if _, set := given[key]; !set && annotation.alias != "" {
			key = annotation.alias
		}
		if text, set := given[key]; set {
			text = strings.TrimSpace(text)
			if err := annotation.read(&b, text); err != nil {
				outcome := "is ignored"
				if annotation.ifInvalid != nil {
					outcome = annotation.ifInvalid(b)
				}
				bad.addf("annotation %s %s: %v%s", key, outcome, err, annotation.hint(text))
			}
		}
	}
	readRouterFlags(&b, given, bad)
	return b
}

// readScheduler accepts only known scheduler names. For any other NAME, the kernel would try to load the
// module ip_vs_NAME (ip_vs_scheduler_get in net/netfilter/ipvs/ip_vs_sched.c).
func readScheduler(b *cluster.Balancing, text string) error {
	if !ipvs.KnownScheduler(text) {
		return fmt.Errorf("%.40q is not one of %s", text, strings.Join(ipvs.Schedulers, ", "))
	}
	b.Scheduler = text
	return nil
}

func readFlags(b *cluster.Balancing, text string) error {
	var flags ipvs.Flags
	for _, name := range items(text) {
		flag, known := ipvs.SchedulerFlag(name)
		if !known {
			return fmt.Errorf("%.40q is not mh-fallback, mh-port, sh-fallback, sh-port, flag-1, flag-2 or flag-3", name)
		}
		flags |= flag
	}
	b.Flags = &flags
	return nil
}

// readRouterFlags applies kube-router's annotation for scheduler flags, unless the Service has our scheduler-flags
// annotation. It behaves as kube-router does. The flags apply only if an annotation selects the scheduler mh. Any flag
// other than flag-1, flag-2 and flag-3 is skipped. If kube-router's scheduler annotation selects mh and no annotation
// names flags, mh gets no flags, unlike in kube-proxy.
func readRouterFlags(b *cluster.Balancing, given map[string]string, bad *problems) {
	text, set := given[routerFlags]
	_, ourScheduler := given[keyScheduler]
	_, ourFlags := given[keyFlags]
	switch {
	case ourFlags:
	case b.Scheduler != "mh":
		if set {
			bad.addf("annotation %s is ignored: it applies only if the Service also asks for the scheduler mh", routerFlags)
		}
	case set || !ourScheduler:
		b.Flags = new(ipvs.Flags)
		for _, name := range items(text) {
			if flag, known := ipvs.SchedulerFlag(name); known && strings.HasPrefix(name, "flag-") {
				*b.Flags |= flag
			} else {
				bad.addf("%.40q in annotation %s is ignored: it is not flag-1, flag-2 or flag-3", name, routerFlags)
			}
		}
	}
}

func readSlowStart(b *cluster.Balancing, text string) (err error) {
	b.SlowStart, err = duration(text)
	return err
}

func readDrainTimeout(b *cluster.Balancing, text string) error {
	timeout, err := duration(text)
	if err == nil {
		b.DrainTimeout = &timeout
	}
	return err
}

func readOutlierDetection(b *cluster.Balancing, text string) error {
	on, err := boolean(text)
	if err == nil {
		b.OutlierDetection = &on
	}
	return err
}

func readEndpointMetrics(b *cluster.Balancing, text string) (err error) {
	b.EndpointMetrics, err = boolean(text)
	return err
}

func readOffload(b *cluster.Balancing, text string) (err error) {
	b.Offload, err = boolean(text)
	return err
}

func readUDPPerPacket(b *cluster.Balancing, text string) (err error) {
	b.UDPPerPacket, err = boolean(text)
	return err
}

func readPing(b *cluster.Balancing, text string) (err error) {
	b.Ping, err = boolean(text)
	return err
}

func boolean(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf(`%.40q is not "true" or "false"`, text)
	}
	return on, nil
}

func readForwarding(b *cluster.Balancing, text string) error {
	if text != "direct" && text != "nat" {
		return fmt.Errorf(`%.40q is not "direct" or "nat"`, text)
	}
	b.Direct = text == "direct"
	return nil
}

func duration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err == nil && d >= 0 && d <= maxDuration {
		return d, nil
	}
	var cause string
	if seconds, numberErr := strconv.ParseUint(text, 10, 32); numberErr == nil {
		cause = fmt.Sprintf(": it has no unit; for seconds, write %ds", seconds)
	} else if err != nil {
		cause = ": the units are ms, s, m and h"
	}
	return 0, fmt.Errorf("%.40q is not a duration from 0s to 24h, such as 90s%s", text, cause)
}

// isJSONOrYAML reports whether text begins like a JSON value or a YAML list.
func isJSONOrYAML(text string) bool {
	return strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[") || strings.HasPrefix(text, "- ")
}

// items splits text at commas and line ends. It trims each item and drops the empty items.
func items(text string) []string {
	var list []string
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		item = strings.TrimSpace(item)
		if item != "" {
			list = append(list, item)
		}
	}
	return list
}
