package source

import (
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

type given = map[string]string

func TestAnnotations(t *testing.T) {
	for name, tc := range map[string]struct {
		given given
		want  cluster.Balancing
	}{
		"those of others": {given{"": "lc", "scheduler": "lc", "kube-router.io/service.dsr": "tunnel"}, cluster.Balancing{}},
		"scheduler and flags": {
			given{"ipvs-proxy/scheduler": " mh\n", "ipvs-proxy/scheduler-flags": "mh-fallback, mh-port"},
			cluster.Balancing{Scheduler: "mh", Flags: new(ipvs.Sched1 | ipvs.Sched2)},
		},
		"no flags":      {given{"ipvs-proxy/scheduler-flags": ""}, cluster.Balancing{Flags: new(ipvs.Flags(0))}},
		"kube-router's": {given{routerScheduler: "mh", routerFlags: "flag-2,flag-3"}, cluster.Balancing{Scheduler: "mh", Flags: new(ipvs.Sched2 | ipvs.Sched3)}},
		"kube-router's mh hashes no port unasked": {given{routerScheduler: "mh"}, cluster.Balancing{Scheduler: "mh", Flags: new(ipvs.Flags(0))}},
		"our mh keeps its default":                {given{routerScheduler: "mh", "ipvs-proxy/scheduler": "mh"}, cluster.Balancing{Scheduler: "mh"}},
		"our flags with kube-router's mh": {
			given{routerScheduler: "mh", routerFlags: "flag-3", "ipvs-proxy/scheduler-flags": "mh-port"}, cluster.Balancing{Scheduler: "mh", Flags: new(ipvs.Sched2)},
		},
		"ours go first": {given{routerScheduler: "nonsense", "ipvs-proxy/scheduler": "lc"}, cluster.Balancing{Scheduler: "lc"}},
		"durations": {
			given{"ipvs-proxy/slow-start": "1m30s", "ipvs-proxy/drain-timeout": "0s"},
			cluster.Balancing{SlowStart: 90 * time.Second, DrainTimeout: new(time.Duration(0))},
		},
		"direct server return":  {given{"ipvs-proxy/forwarding": " direct\n"}, cluster.Balancing{Direct: true}},
		"outlier detection off": {given{"ipvs-proxy/outlier-detection": "False\n"}, cluster.Balancing{OutlierDetection: new(false)}},
		"shares": {
			given{"ipvs-proxy/weights": "pod:a=0.29%, same-zone = 80 %,same-node=5", "ipvs-proxy/endpoint-metrics": "true"},
			cluster.Balancing{EndpointMetrics: true, Weights: []cluster.WeightRule{
				{Subject: cluster.PodName, Pattern: "a", Share: 29}, {Subject: cluster.SameZone, Share: 8000}, {Subject: cluster.SameNode, Weight: 5},
			}},
		},
		"weights, as people lay them out": {
			given{"ipvs-proxy/weights": "pod:web-canary-*=10, zone: b = 50,\nnode:big-*=0\r\n*=90,"},
			cluster.Balancing{Weights: []cluster.WeightRule{{Subject: cluster.PodName, Pattern: "web-canary-*", Weight: 10}, {Subject: cluster.ZoneName, Pattern: "b", Weight: 50}, {Subject: cluster.NodeName, Pattern: "big-*", Weight: 0}, {Subject: cluster.Anything, Pattern: "", Weight: 90}}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var bad problems
			check(t, tc.want, balancing(tc.given, &bad))
			check(t, nil, bad)
		})
	}
}

func TestABadAnnotationCostsOnlyItself(t *testing.T) {
	covered := map[string]bool{}
	for _, tc := range testutil.AnnotationCases(t, "testdata/annotations.yaml") {
		var bad problems
		key := annotationPrefix + tc.Name
		all := given{key: tc.Value, routerScheduler: "mh"}
		got := balancing(all, &bad)
		reportUnreadKeys(all, nil, &bad)
		if tc.Says == "" {
			check(t, nil, bad)
			continue
		}
		covered[key] = true
		got.Flags = nil
		if key == keySourceRanges {
			got.SourceRanges = nil // see TestSourceRangesFailClosed
		}
		if tc.Name != "scheduler" {
			check(t, cluster.Balancing{Scheduler: "mh"}, got)
		}
		if len(bad) != 1 || !strings.Contains(bad[0], tc.Says) || !strings.Contains(bad[0], key) || len(bad[0]) > 300 {
			t.Errorf("%s: %.40q gave %q, want one short problem that names it and says %q", key, tc.Value, bad, tc.Says)
		}
	}
	for _, annotation := range annotations {
		if !covered[annotation.Key] {
			t.Errorf("%s has no bad case, so nothing holds the admission policy to it", annotation.Key)
		}
	}
}

// The admission policy is run against testdata/annotations.yaml in a real API server, so each example must be a case there.
func TestEveryExampleIsAccepted(t *testing.T) {
	policy, err := os.ReadFile("../../deploy/admission-policy.yaml")
	if err != nil {
		t.Fatal(err)
	}
	cases := testutil.AnnotationCases(t, "testdata/annotations.yaml")
	var names []string
	for _, annotation := range Annotations() {
		var bad problems
		got := balancing(given{annotation.Key: annotation.Example}, &bad)
		if len(bad) > 0 || reflect.DeepEqual(got, cluster.Balancing{}) {
			t.Errorf("the example of %s sets %+v, with the problems %q", annotation.Key, got, bad)
		}
		if !slices.Contains(cases, testutil.AnnotationCase{Name: annotation.name(), Value: annotation.Example}) {
			t.Errorf("the example of %s is no valid case in testdata/annotations.yaml", annotation.Key)
		}
		names = append(names, annotation.name())
	}
	if list := "'" + strings.Join(names, "', '") + "']"; !strings.Contains(strings.Join(strings.Fields(string(policy)), " "), "in [ "+list) {
		t.Errorf("the admission policy's list of names is not [%s", list)
	}
}

func TestKubeRoutersFlagsThatItWouldIgnore(t *testing.T) {
	var bad problems
	check(t, cluster.Balancing{Scheduler: "sh"}, balancing(given{routerScheduler: "sh", routerFlags: "flag-2"}, &bad))
	check(t, cluster.Balancing{Scheduler: "mh", Flags: new(ipvs.Sched1)}, balancing(given{routerScheduler: "mh", routerFlags: "mh-port, flag-1"}, &bad))
	check(t, problems{
		"annotation " + routerFlags + " is ignored: it applies only if the Service also asks for the scheduler mh",
		`"mh-port" in annotation ` + routerFlags + " is ignored: it is not flag-1, flag-2 or flag-3",
	}, bad)
}

func TestPatterns(t *testing.T) {
	for pattern, want := range map[string]bool{
		"web-1": true, "web": false, "*": true, "web-*": true, "*-1": true, "*-2": false, "w*b*1": true, "*b*w*": false, "web-1*1": false, "**1*": true,
	} {
		if matchesPod(pattern, "web-1") != want {
			t.Errorf("%s matching web-1 is not %t", pattern, want)
		}
	}
}

func FuzzAnnotationsGiveUsableValuesOrAProblem(f *testing.F) {
	testutil.Seed(f, "pod:web-canary-*=10,zone:*b*a=50,node:big-1=200,*=90", "same-zone=80.5%,same-node=5", "mh", "flag-1,mh-port", "1m30s")
	f.Fuzz(func(t *testing.T, text []byte) {
		all := given{}
		for _, annotation := range annotations {
			all[annotation.Key] = string(text)
		}
		var bad problems
		got := balancing(all, &bad)
		reportUnreadKeys(given{string(text): ""}, given{string(text): ""}, &bad)
		checkUsable(t, nil, nil, bad)
		if got.Scheduler != "" && !ipvs.KnownScheduler(got.Scheduler) || got.SlowStart < 0 || got.SlowStart > maxDuration {
			t.Errorf("%+v was let through", got)
		}
		for _, rule := range got.Weights {
			for _, name := range []string{"web-canary-1", "big-1", "abba"} {
				if want, err := path.Match(rule.Pattern, name); err != nil || rule.Weight > maxWeight || matchesPod(rule.Pattern, name) != want {
					t.Errorf("the rule %+v was let through, or misjudges %s", rule, name)
				}
			}
		}
	})
}

func matchesPod(pattern, name string) bool {
	return cluster.WeightRule{Subject: cluster.PodName, Pattern: pattern}.Matches(&cluster.Endpoint{Pod: name}, "", "")
}
