package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
)

func TestAnnotationsNeedNoClusterAndCanBePasted(t *testing.T) {
	printed := func(format string) []byte {
		var out, errs strings.Builder
		missing := filepath.Join(t.TempDir(), "missing")
		if status := run(t.Context(), []string{"kubectl-ipvs", "annotations", "--kubeconfig", missing, "-o", format}, nil, &out, &errs); status != 0 {
			t.Fatalf("status %d: %s", status, &errs)
		}
		return []byte(out.String())
	}
	var pasted map[string]string
	if err := yaml.UnmarshalStrict(printed("text"), &pasted); err != nil {
		t.Fatal(err)
	}
	var list annotationList
	if err := json.Unmarshal(printed("json"), &list); err != nil || len(list.Annotations) != len(source.Annotations()) {
		t.Fatalf("got %+v, %v", list, err)
	}
	for i, want := range source.Annotations() {
		if got := list.Annotations[i]; pasted[want.Key] != want.Example || got.Key != want.Key || got.Example != want.Example || got.Meaning == "" {
			t.Errorf("%s is %q in the text, and %+v in JSON", want.Key, pasted[want.Key], got)
		}
	}
}
