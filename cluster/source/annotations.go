package source

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

const (
	annotationPrefix = "ipvs-proxy/"

	routerScheduler = "kube-router.io/service.scheduler"
	routerFlags     = "kube-router.io/service.schedflags"

	maxDuration = 24 * time.Hour
)

// annotations lists the Service annotations that the proxy reads. An alias is read only if the Service lacks the key.
// deploy/admission-policy.yaml must reject the values that the read functions reject, so the policy and the functions
// are both tested against testdata/annotations.yaml.
var annotations = []struct {
	key, alias string
	read       func(*cluster.Balancing, string) error // changes nothing if it fails
}{
	{annotationPrefix + "scheduler", routerScheduler, readScheduler},
	{annotationPrefix + "scheduler-flags", "", readFlags},
	{annotationPrefix + "weights", "", readWeights},
	{annotationPrefix + "slow-start", "", readSlowStart},
	{annotationPrefix + "drain-timeout", "", readDrainTimeout},
	{annotationPrefix + "outlier-detection", "", readOutlierDetection},
	{annotationPrefix + "forwarding", "", readForwarding},
	{annotationPrefix + "endpoint-metrics", "", readEndpointMetrics},
}

func balancing(given map[string]string, bad *problems) (b cluster.Balancing) {
	unknown := sets.Set[string]{}
	for key := range given {
		if strings.HasPrefix(key, annotationPrefix) {
			unknown.Insert(key)
		}
	}
	for _, annotation := range annotations {
		key := annotation.key
		unknown.Delete(key)
		if _, set := given[key]; !set && annotation.alias != "" {
			key = annotation.alias
		}
		if text, set := given[key]; set {
			if err := annotation.read(&b, strings.TrimSpace(text)); err != nil {
				bad.addf("annotation %s is ignored: %v", key, err)
			}
		}
	}
	readRouterFlags(&b, given, bad)
	if len(unknown) > 0 {
		bad.addf("annotation %.80q is ignored: the known ones are scheduler, scheduler-flags, weights, slow-start, drain-timeout, outlier-detection, forwarding and endpoint-metrics", slices.Min(unknown.UnsortedList()))
	}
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
	_, ourScheduler := given[annotationPrefix+"scheduler"]
	_, ourFlags := given[annotationPrefix+"scheduler-flags"]
	switch {
	case ourFlags:
	case b.Scheduler != "mh":
		if set {
			bad.addf("annotation %s is ignored: it counts only for a Service that names the scheduler mh", routerFlags)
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
	if err != nil || d < 0 || d > maxDuration {
		return 0, fmt.Errorf("%.40q is not a duration from 0s to 24h, such as 90s", text)
	}
	return d, nil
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
