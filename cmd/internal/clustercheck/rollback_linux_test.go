package clustercheck

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// rollBackTexts returns the findings about a roll-back, for Services with the given names and annotations.
func rollBackTexts(t *testing.T, namespace string, annotations map[string]string) (texts []string) {
	t.Helper()
	var objects []string
	for name, annotation := range annotations {
		objects = append(objects, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {%s}},
  spec: {clusterIP: 10.96.0.%d, externalIPs: [192.0.2.%[3]d], ports: [{port: 80, protocol: UDP}]}}`, name, annotation, len(objects)+1))
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "all.yaml"), []byte(strings.Join(objects, "\n---\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	from, err := source.NewManifests(source.ManifestsConfig{Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	store, err := source.FirstView(t.Context(), from)
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Parse(nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, finding := range Services(cfg, store, namespace) {
		if finding.Subject == "roll-back" {
			texts = append(texts, string(finding.Mark)+" "+finding.Text)
		}
	}
	return texts
}

func checkStarts(t *testing.T, texts []string, starts ...string) {
	t.Helper()
	if !slices.EqualFunc(texts, starts, strings.HasPrefix) {
		t.Errorf("got\n%s\nwant lines that start with\n%s", strings.Join(texts, "\n"), strings.Join(starts, "\n"))
	}
}

// A new annotation fails this test until it has an entry in proxier/plan/differences_annotations.go.
func TestEveryAnnotationIsListedForARollBack(t *testing.T) {
	for _, annotation := range source.Annotations() {
		texts := rollBackTexts(t, "", map[string]string{"web": fmt.Sprintf("%s: %q", annotation.Key, annotation.Example)})
		checkStarts(t, texts, "warn default/web: "+strings.TrimPrefix(annotation.Key, "ipvs-proxy/")+": ", "warn 1 of 1 ")
	}
}

func TestARollBackListsTheDangerousChangesFirst(t *testing.T) {
	services := map[string]string{
		"a": "kube-router.io/service.scheduler: lc",
		"b": "ipvs-proxy/port-ranges: udp/1000-2000",
		"c": "ipvs-proxy/weights: service:canary=1%",
		"d": "ipvs-proxy/node-selector: edge",
		"e": "ipvs-proxy/source-ranges: malformed, ipvs-proxy/ping: 'true'",
		"f": "ipvs-proxy/ping: 'false', ipvs-proxy/slow-start: malformed",
	}
	checkStarts(t, rollBackTexts(t, "", services),
		"warn default/e: source-ranges: access opens up", "warn default/d: node-selector: access opens up", "warn default/c: weights",
		"warn default/b: port-ranges", "warn default/e: ping", "warn default/a: scheduler", "warn 5 of 6 ")
	checkStarts(t, rollBackTexts(t, "shop", services), "ok 0 of 0 in the namespace shop")
}
