package source

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func problemsOf(annotations, labels given) []string {
	return new(converter).service(&corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Annotations: annotations, Labels: labels},
		Spec:       corev1.ServiceSpec{ClusterIP: "10.96.0.1"},
	}).Problems
}

func TestANearMissNamesTheRightKey(t *testing.T) {
	for name, keys := range map[string][]string{
		"weights": {
			"ipvs-proxy.io/weights", "ipvs-proxy.k8s.io/weights", "service.ipvs-proxy.io/weight", "ipvsproxy/weights", "ipvs_proxy/weights",
			"IPVS-Proxy/weights", "ipvs-proxy/Weights", "ipvs-proxy/weight", "ipvs-proxy/wegihts", "ivps-proxy/weights", "ipvs-prxy.io/weigths", //nolint:misspell // the typo is the input
			"ipvs/weights", "ipvs.io/weights", "ipvs.proxy/weights", "ipvs-proxy.weights", "ipvs-proxy-weights", "ipvs-proxy/weights ",
			"service.kubernetes.io/ipvs-proxy-weights", "weights",
		},
		"scheduler":         {"ipvs-proxy/schedulers", "ipvs-proxy/schedular", "ipvs-proxy/service.scheduler"},
		"scheduler-flags":   {"ipvs-proxy/scheduler-flag", "ipvs-proxy.io/scheduler_flags", "ipvs-proxy/service.scheduler-flags"},
		"slow-start":        {"ipvs-proxy/slowStart", "IPVS_PROXY_SLOW_START", "ipvs-proxy/slow-start-duration"},
		"drain-timeout":     {"ipvs-proxy/drain", "ipvs-proxy.io/drain-timeout"},
		"outlier-detection": {"ipvs-proxy/outliers-detection"},
		"port-ranges":       {"ipvs-proxy/port-range", "ipvs-proxy/portRanges", "ipvs-proxy/udp-port-ranges"},
		"source-ranges":     {"ipvs-proxy/source-range", "ipvs-proxy/load-balancer-source-ranges", "ipvs-proxy.io/source_ranges"},
		"node-selector":     {"ipvs-proxy/nodeSelector", "ipvs-proxy/node-selectors"},
		"udp-per-packet":    {"ipvs-proxy/udp-per-pakcet"},
		"ping":              {"ipvs-proxy/Ping", "ipvs-proxy/pign", "ipvs-proxy/pings", "ipvs-proxy/allow-ping"},
		"forwarding":        {"ipvs-proxy/forward"},
		"endpoint-metrics":  {"ipvs-proxy/endpoints-metric"},
	} {
		for _, key := range keys {
			check(t, []string{`annotation "` + key + `" is ignored: the key is spelt ipvs-proxy/` + name}, problemsOf(given{key: "pod:a=1"}, nil))
		}
	}
}

func TestEveryUnknownKeyIsReported(t *testing.T) {
	got := problemsOf(given{"ipvs-proxy/sticky": "", "ipvs-proxy.io/retries": ""}, nil)
	if len(got) != 2 || !strings.Contains(got[0], `retries" is ignored: the known annotations`) || !strings.Contains(got[1], `sticky" is ignored: the known annotations`) {
		t.Errorf("got %q", got)
	}
}

func TestAShortNameIsNotGuessedFromOtherWords(t *testing.T) {
	for _, name := range []string{"port-mapping", "shaping", "pool", "pick"} {
		checkProblem(t, annotated(name, "true"), "the known annotations")
	}
}

func TestALabelInPlaceOfAnAnnotationIsReported(t *testing.T) {
	for _, key := range []string{"ipvs-proxy/scheduler", "ipvs-proxy.io/scheduler", routerScheduler} {
		check(t, []string{`label "` + key + `" is ignored: set the annotation ipvs-proxy/scheduler instead`}, problemsOf(nil, given{key: "lc"}))
		check(t, nil, problemsOf(given{"ipvs-proxy/scheduler": "lc"}, given{key: "lc"}))
	}
}

func TestTheKeysOfOthersAreNotReported(t *testing.T) {
	for _, key := range []string{
		"weights", "scheduler", "example.com/weights", "haproxy.org/slow-start", "kube-proxy/scheduler", "ipfs-proxy/weights", "ipv6-proxy.io/forwarding",
		"dns-proxy/forwarding", "ipvs.example.com/scheduler", "ipvs-proxy.example.com/owner", "example.com/ipvs-proxy", "ipvs-proxy",
		"kube-router.io/service.dsr", "service.beta.kubernetes.io/aws-load-balancer-proxy-protocol", "example.com/ipvs-proxy-scheduler-owner",
	} {
		check(t, nil, problemsOf(given{key: "1"}, given{key: "1"}))
	}
	check(t, nil, problemsOf(nil, given{"ipvs-proxy/test": "1"}))
}
