//go:build e2e

package e2e

import (
	"errors"
	"os"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func TestAdmissionPolicyRefusesWhatTheParserDoes(t *testing.T) {
	s := rig.BeginBare(t)
	old := s.Service("old").Annotated("slow-start", "soon")
	probe := s.Service("probe").Annotated("scheduler", "none")
	s.Apply(old)
	text, err := os.ReadFile("../deploy/admission-policy.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var policy []rig.Object
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(document), object); err != nil {
			t.Fatal(err)
		}
		policy = append(policy, object)
	}
	s.ApplyObjects(policy...)
	inForce := func(want bool) {
		s.Eventually(func() error {
			if err := s.DryRun(probe); (err != nil) != want {
				return errors.Join(errors.New("the API server has not followed"), err)
			}
			return nil
		})
	}
	inForce(true)

	cases := testutil.AnnotationCases(t, "../cluster/source/testdata/annotations.yaml")
	for _, name := range ipvs.Schedulers {
		cases = append(cases, testutil.AnnotationCase{Name: "scheduler", Value: name})
	}
	// The largest valid values must stay within the API server's limit on the cost of an expression.
	const longCIDR = "2001:0db8:0000:0000:0000:ffff:192.168.100.200/128,"
	cases = append(cases, []testutil.AnnotationCase{
		{Name: "source-ranges", Value: strings.Repeat(longCIDR, 1000)},
		{Name: "source-ranges", Value: strings.Repeat(longCIDR, 1001), Says: "too many"},
		{Name: "port-ranges", Value: strings.Repeat("sctp/10000-20000,", 64)},
		{Name: "port-ranges", Value: strings.Repeat("sctp/10000-20000,", 65), Says: "too many"},
		{Name: "node-selector", Value: strings.Repeat("a,", 2047) + "bb"},
		{Name: "node-selector", Value: strings.Repeat("a,", 2048) + "b", Says: "too long"},
		{Name: "weights", Value: "service:web=10%", Says: "names this Service itself"},
	}...)
	for _, tc := range cases {
		err := s.DryRun(s.Service("web").Annotated(tc.Name, tc.Value))
		if (err == nil) != (tc.Says == "") || err != nil && !strings.Contains(err.Error(), "ipvs-proxy/"+tc.Name) {
			t.Errorf("%s: %.60q got the answer %v, and the parser says %q", tc.Name, tc.Value, err, tc.Says)
		}
	}
	if err := errors.Join(s.DryRun(s.Service("plain")), s.DryRun(old.Annotated("scheduler", "lc"))); err != nil {
		t.Errorf("a request that adds no mistake is refused: %v", err)
	}
	if s.DryRun(old.Annotated("slow-start", "later")) == nil {
		t.Error("an update to another bad value is let through")
	}
	s.Delete(policy...)
	inForce(false)
}
