package check

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/clustercheck"
	"github.com/ipvs-proxy/ipvs-proxy/config"
)

func TestCheckSaysWhyAManifestDoesNotCount(t *testing.T) {
	dir := t.TempDir()
	const objects = `{apiVersion: v1, kind: Service, metadata: {name: broken}, spec: {ports: 80}}
---
{apiVersion: v1, kind: Servise, metadata: {name: misspelt}}
---
{apiVersion: v1, kind: Service, metadata: {name: headless}, spec: {clusterIP: None}}
---
{apiVersion: v1, kind: Service, metadata: {name: "un\eallocated"}, spec: {ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {kube-router.io/service.scheduler: lc}}, spec: {clusterIP: 10.96.0.1, ports: [{port: 80}]}}
`
	if err := os.WriteFile(filepath.Join(dir, "all.yaml"), []byte(objects), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Parse([]string{"--manifests=" + dir})
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	r := &report{out: &out}
	r.add(clustercheck.Services(cfg, r.cluster(t.Context(), cfg), "")...)
	for _, pattern := range []string{
		`ok +manifests +3 Services`,
		`warn +manifests .*all.yaml.*default/broken.*ports`,
		`warn +manifests .*line 3: .*"Servise", which is misspelt`,
		`ok +manifests +default/headless is skipped. It is headless`,
		`warn +Service +default/un\\u001ballocated: there is no clusterIP`,
		`warn +Service +default/web: its annotations will take effect: scheduler lc`,
		`warn +under IPVS +clients with a fixed source port`,
		`warn +Services +2 of 2 .*kube-proxy's iptables mode`,
	} {
		if !regexp.MustCompile("(?m)^" + pattern).MatchString(out.String()) {
			t.Errorf("nothing matches %q in:\n%s", pattern, &out)
		}
	}
}
