package source

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// annotated converts the Service "web", which has one annotation.
func annotated(name, value string, clusterIPs ...string) *cluster.Service {
	return new(converter).service(&corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: given{annotationPrefix + name: value}},
		Spec:       corev1.ServiceSpec{ClusterIP: "10.96.0.1", ClusterIPs: append([]string{"10.96.0.1"}, clusterIPs...)},
	})
}

// checkProblem checks that the Service has one problem, which contains says, or no problem if says is empty.
func checkProblem(t *testing.T, service *cluster.Service, says string) {
	t.Helper()
	if says == "" {
		check(t, nil, service.Problems)
	} else if len(service.Problems) != 1 || !strings.Contains(service.Problems[0], says) {
		t.Errorf("the problems are %q, want one that says %q", service.Problems, says)
	}
}

func TestPortRangesAreSortedAndMerged(t *testing.T) {
	for value, want := range map[string]string{
		"udp/10000-20000, TCP/5000-5010\nsctp/7": "[tcp/5000-5010 udp/10000-20000 sctp/7]",
		"udp/5-9,udp/1-4,udp/11":                 "[udp/1-9 udp/11]",
		"udp/1-100,udp/5-6,udp/50-101":           "[udp/1-101]",
		"tcp/1-5,udp/6-9":                        "[tcp/1-5 udp/6-9]",
		"udp/9-65535,udp/65535,udp/20":           "[udp/9-65535]",
		"udp/1-5,udp/0":                          "[]",
	} {
		check(t, want, fmt.Sprint(annotated("port-ranges", value).Balancing.PortRanges))
	}
}

func TestSourceRangesFailClosed(t *testing.T) {
	none := []netip.Prefix{cluster.NoSource4, cluster.NoSource6}
	only4 := []netip.Prefix{cidr("192.0.2.0/24"), cluster.NoSource6}
	for name, tc := range map[string]struct {
		value, says string
		dualStack   bool
		want        []netip.Prefix
	}{
		"host bits and repeats": {value: "192.0.2.7/24,192.0.2.0/24", want: only4},
		"IPv4-mapped":           {value: "::ffff:192.0.2.0/120", want: only4},
		"empty":                 {dualStack: true, want: none, says: "closes the Service to all outside clients:"},
		"malformed":             {value: "office", want: none, says: "closes the Service to all outside clients:"},
		"partly malformed":      {value: "office,192.0.2.0/24", want: only4, says: "except those in its valid ranges"},
		"too many":              {value: strings.Repeat("0.0.0.0/0,", maxSourceRanges+1), want: none, says: "1001 ranges, and the limit is 1000"},
		"one family of two":     {value: "192.0.2.0/24", dualStack: true, want: only4, says: "closes the Service to outside IPv6 clients"},
		"closed on purpose":     {value: "192.0.2.0/24,::/128", dualStack: true, want: only4},
		"only the other family": {value: "::/0", want: []netip.Prefix{cidr("::/0"), cluster.NoSource4}, says: "to outside IPv4 clients"},
	} {
		t.Run(name, func(t *testing.T) {
			service := annotated("source-ranges", tc.value)
			if tc.dualStack {
				service = annotated("source-ranges", tc.value, "fd00::1")
			}
			check(t, tc.want, service.Balancing.SourceRanges)
			checkProblem(t, service, tc.says)
		})
	}
	if ranges := annotated("ping", "true").Balancing.SourceRanges; ranges != nil {
		t.Errorf("a Service without the annotation has the ranges %v", ranges)
	}
}

func TestValuesAtAndPastTheirLimits(t *testing.T) {
	checkProblem(t, annotated("source-ranges", strings.Repeat("0.0.0.0/0,", 1000)), "")
	checkProblem(t, annotated("port-ranges", strings.Repeat("udp/1,", 64)), "")
	checkProblem(t, annotated("port-ranges", strings.Repeat("udp/1,", 65)), "it has 65 ranges, and the limit is 64")
	checkProblem(t, annotated("node-selector", strings.Repeat("a,", 2047)+"bb"), "")
	checkProblem(t, annotated("node-selector", strings.Repeat("a,", 2048)+"b"), "it has 4097 bytes, and the limit is 4096")
}

func TestNodeSelectorMatchesLabels(t *testing.T) {
	selector := annotated("node-selector", "edge=Yes,!spot").Balancing.NodeSelector
	if selector == nil || !selector.Matches(labels.Set{"edge": "Yes"}) || selector.Matches(labels.Set{"edge": "Yes", "spot": ""}) {
		t.Errorf("the selector is %v", selector)
	}
}

func TestEachSwitchSetsItsOwnField(t *testing.T) {
	check(t, cluster.Balancing{Ping: true}, annotated("ping", "true").Balancing)
	check(t, cluster.Balancing{Offload: true}, annotated("offload", "true").Balancing)
	check(t, cluster.Balancing{UDPPerPacket: true}, annotated("udp-per-packet", "true").Balancing)
}

func TestAWeightRuleNamesAnotherService(t *testing.T) {
	check(t, []cluster.WeightRule{{Subject: cluster.ServiceName, Pattern: "canary", Share: 1000}}, annotated("weights", "service:canary=10%").Balancing.Weights)
	checkProblem(t, annotated("weights", "pod:web=1"), "")
	itself := annotated("weights", "pod:a=1,service:web=10%")
	check(t, nil, itself.Balancing.Weights)
	checkProblem(t, itself, "service:web names this Service itself")
}
