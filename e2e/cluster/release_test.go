//go:build cluster && release

package cluster

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
)

var releaseFolder = flag.String("release", "", "the absolute path of the folder that make release wrote")

// TestInstallFromTheRelease runs the commands of deploy/README.md in a copy of a release's folder, outside the checkout.
// The cluster has no kube-proxy.
func TestInstallFromTheRelease(t *testing.T) {
	if *releaseFolder == "" {
		t.Fatal(`-release is missing; run "make test-release"`)
	}
	l := bootLab(t)
	must(t, os.CopyFS(l.path("release"), os.DirFS(*releaseFolder)))
	text, err := os.ReadFile(l.path("release/image.txt"))
	must(t, err)
	image := strings.TrimSpace(string(text))
	name, _, _ := strings.Cut(image, "@")
	version := name[strings.LastIndex(name, ":")+1:]

	// script returns the README's first shell block that has this text.
	blocks := shellBlocks(t, "deploy/README.md")
	script := func(t *testing.T, text string) string {
		i := slices.IndexFunc(blocks, func(block string) bool { return strings.Contains(block, text) })
		if i < 0 {
			t.Fatalf("no shell block of deploy/README.md has %q", text)
		}
		ours := strings.NewReplacer("192.0.2.1", controlplane.APIServer.Addr().String(), "6443", fmt.Sprint(controlplane.APIServer.Port()),
			"sudo ", "", "/usr/local/bin", l.path("plugins"))
		return fmt.Sprintf("cd %s; VERSION=%s\n%s", l.path("release"), version, ours.Replace(blocks[i]))
	}
	onHost := func(t *testing.T, text string) string {
		path := "PATH=" + filepath.Dir(l.programs["helm"]) + ":$PATH\n"
		out, err := l.try("bash", "-e", "-o", "pipefail", "-c", path+script(t, text))
		must(t, err)
		t.Log(out)
		return out
	}

	onHost(t, "sha256sum")
	// The image with the checkout's name is another program, so a manifest that still names it cannot work.
	l.joinNode(t, l.writeImage(t, proxyImage, "/bin/false"))
	t.Log(l.onNode(t, "sh", "-ec", script(t, "--digests")))
	l.kubectl(t, "apply -f testdata/servers.yaml")

	step(t, "the chart serves a Service", func(t *testing.T) {
		onHost(t, ".tgz")
		l.awaitPod(t, firstNode, ourPods, image)
		l.followsChanges(t)
		if got := l.kubectl(t, "-n kube-system exec daemonset/ipvs-proxy -- ipvs-proxy --version"); got != "ipvs-proxy "+version {
			t.Errorf("the pod runs %q, want %s", got, version)
		}
	})

	t.Run("the plug-in sees the Service", func(t *testing.T) {
		must(t, os.MkdirAll(l.path("plugins"), 0o755))
		if got := onHost(t, "kubectl-ipvs-"); !strings.Contains(got, version) {
			t.Errorf("the plug-in's version is %q, want %s", got, version)
		}
		l.runPlugin(t, controlplane.AdminKubeconfig, []pluginRun{
			{line: "status", want: []string{"^" + firstNode + `\s`}},
			{line: "explain steady", want: []string{`10\.96\.0\.81`}},
		})
	})

	t.Run("the plain manifests serve a Service", func(t *testing.T) {
		l.uninstallChart(t)
		onHost(t, "apply -k")
		l.awaitPod(t, firstNode, ourPods, image)
		l.followsChanges(t)
	})
}
