package source

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAnOperatorsClusterIsFoundAsByKubectl(t *testing.T) {
	write := func(name string) string {
		path := filepath.Join(t.TempDir(), name)
		must(t, os.WriteFile(path, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: a,
			contexts: [{name: a, context: {cluster: a}}, {name: b, context: {cluster: b}}],
			clusters: [{name: a, cluster: {server: "https://a.%[1]s.test"}}, {name: b, cluster: {server: "https://b.%[1]s.test"}}]}`, name), 0o600))
		return path
	}
	t.Setenv("KUBECONFIG", write("env"))
	for want, kubectl := range map[string]Kubectl{
		"https://a.env.test":  {},
		"https://b.env.test":  {Context: "b"},
		"https://a.flag.test": {Kubeconfig: write("flag")},
		`"c" does not exist`:  {Context: "c"},
	} {
		config, err := (&APIConfig{Kubectl: &kubectl}).restConfig()
		got := fmt.Sprint(err)
		if err == nil {
			got = config.Host
		}
		if !strings.Contains(got, want) {
			t.Errorf("%+v: got %s, want %s", kubectl, got, want)
		}
	}
}
