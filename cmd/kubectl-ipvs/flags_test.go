package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

func TestTheNamespaceFlagsSelectTheScope(t *testing.T) {
	s := newStandIn(t, 1)
	s.dump = func(_ context.Context, _ string, args []string) execResult {
		return execResult{stderr: "[" + strings.Join(args, " ") + "]", status: 2}
	}
	for args, want := range map[string]string{
		"rejected": "[--rejected]", "rejected -A": "[--rejected]", "rejected -n bank": "[--namespace=bank --rejected]",
		"rejected -n bank --all-namespaces": "[--rejected]", "top -A": "[]", "top web": "[shop/web]",
	} {
		s.run(t, args).has(exitFindings, want)
	}
	s.run(t, "top -A web").has(exitError, "give either a SERVICE or -A")
	s.run(t, "rejected -n Bank").has(exitError, `"Bank" is not the name of a namespace`)

	if status, stdout, stderr := (&checkServer{}).check(t.Context(), t, "-n", "bank", "-A", "--skip-nodes"); !strings.Contains(stdout, "shop/web") {
		t.Errorf("check -A lacks the namespace shop; status %d:\n%s%s", status, stdout, stderr)
	}
}

func TestRequestTimeoutReplacesTheShortTimeouts(t *testing.T) {
	s := newStandIn(t, 0)
	for flag, want := range map[string]time.Duration{"0": completionTimeout, "1m": time.Minute} {
		p := &plugin{}
		if err := newRootCommand(p).ParseFlags([]string{"--kubeconfig", s.kubeconfig, "--request-timeout", flag}); err != nil {
			t.Fatal(err)
		}
		api, err := p.newAPIClient()
		if err != nil {
			t.Fatal(err)
		}
		if got := api.timeoutOr(completionTimeout); got != want {
			t.Errorf("--request-timeout=%s gives %v, want %v", flag, got, want)
		}
	}
}

func TestJSONKeepsAnyCharacter(t *testing.T) {
	want := output.Line{Text: "\x00\x7f\u0085\u2028\ufeff\U000e0001\U0010ffff\\u001b"}
	var out strings.Builder
	if err := printJSON(&out, want); err != nil {
		t.Fatal(err)
	}
	if got := decodePrinted[output.Line](printed{TB: t, stdout: out.String()}); got != want {
		t.Errorf("got %q, want %q", got.Text, want.Text)
	}
}
