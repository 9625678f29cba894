package main

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

const repository = "../.."

var testParameters = parameters{"v1.2.3-rc.1", "registry.invalid/team", "https://download.invalid/files", "https://docs.invalid/tree"}

// smallRelease writes a release of the real deploy/ and docs/, and returns its folder. Each binary is a short text.
func smallRelease(t *testing.T, p parameters) (dir string) {
	t.Chdir(repository)
	info := &debug.BuildInfo{GoVersion: "go1.26.8", Deps: []*debug.Module{
		{Path: "example.com/plain", Version: "v2.0.0+incompatible"},
		{Path: "example.com/old", Version: "v1.0.0", Replace: &debug.Module{Path: "example.com/new", Version: "v1.1.0"}},
	}}
	files, err := buildRelease(p, []program{
		{proxyName, "linux", "arm64", []byte("proxy for arm64"), info},
		{proxyName, "linux", "amd64", []byte("proxy for amd64"), info},
		{pluginName, "windows", "amd64", []byte("plug-in for windows"), info},
		{pluginName, "darwin", "arm64", []byte("plug-in for darwin"), info},
	})
	must(t, err)
	dir = filepath.Join(t.TempDir(), "release")
	must(t, files.replace(dir))
	return dir
}

func unpack(t *testing.T, archive string) (dir string) {
	dir = t.TempDir()
	must(t, exec.Command("tar", "-xzf", archive, "-C", dir).Run())
	return dir
}

func namesIn(t *testing.T, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// checkChecksums wants sha256sum to confirm every other file of the folder.
func checkChecksums(t *testing.T, dir string) {
	cmd := exec.Command("sha256sum", "--check", "--strict", "SHA256SUMS")
	cmd.Dir = dir
	cmd.Env = []string{"LC_ALL=C"}
	out, err := cmd.Output()
	must(t, err)
	checked := strings.Fields(strings.ReplaceAll(string(out), ": OK", ""))
	equal(t, "checked files", append([]string{"SHA256SUMS"}, checked...), namesIn(t, dir))
}

// krewBinaries does what krew does with each entry of the manifest. It returns the path of each binary, by OS-ARCH.
func krewBinaries(t *testing.T, dir string, p parameters) map[string]string {
	var manifest krewManifest
	must(t, yaml.UnmarshalStrict(read(t, dir+"/ipvs.yaml"), &manifest))
	equal(t, "krew's name", manifest.Metadata.Name, "ipvs")
	equal(t, "krew's version", manifest.Spec.Version, p.version)
	binaries := map[string]string{}
	for _, platform := range manifest.Spec.Platforms {
		name, found := strings.CutPrefix(platform.URI, p.downloadURL+"/")
		if !found {
			t.Fatalf("%s is not under %s", platform.URI, p.downloadURL)
		}
		equal(t, "sha256 of "+name, platform.SHA256, checksum(read(t, dir+"/"+name)))
		labels := platform.Selector.MatchLabels
		binaries[labels.OS+"-"+labels.Arch] = filepath.Join(unpack(t, dir+"/"+name), platform.Bin)
	}
	return binaries
}

func TestFilesOfARelease(t *testing.T) {
	dir := smallRelease(t, testParameters)
	equal(t, "files", namesIn(t, dir), []string{
		"SHA256SUMS", "image.txt", "ipvs-proxy-1.2.3-rc.1.tgz", "ipvs-proxy-v1.2.3-rc.1-image.tar",
		"ipvs-proxy-v1.2.3-rc.1-linux-amd64.tar.gz", "ipvs-proxy-v1.2.3-rc.1-linux-arm64.tar.gz",
		"ipvs-proxy-v1.2.3-rc.1-manifests.tar.gz", "ipvs-proxy-v1.2.3-rc.1.cdx.json", "ipvs.yaml",
		"kubectl-ipvs-v1.2.3-rc.1-darwin-arm64.tar.gz", "kubectl-ipvs-v1.2.3-rc.1-windows-amd64.tar.gz",
	})
	checkChecksums(t, dir)
	equal(t, "the proxy", string(read(t, unpack(t, dir+"/ipvs-proxy-v1.2.3-rc.1-linux-arm64.tar.gz")+"/ipvs-proxy")), "proxy for arm64")

	plugins := map[string]string{}
	for platform, path := range krewBinaries(t, dir, testParameters) {
		plugins[platform] = filepath.Base(path) + ": " + string(read(t, path))
	}
	equal(t, "plug-ins", plugins, map[string]string{
		"darwin-arm64": "kubectl-ipvs: plug-in for darwin", "windows-amd64": "kubectl-ipvs.exe: plug-in for windows",
	})
}

func TestAReleaseReplacesTheEarlierOne(t *testing.T) {
	parent := t.TempDir()
	must(t, releaseFiles{"old": nil}.replace(parent+"/release"))
	must(t, releaseFiles{"interrupted": nil}.replace(parent+"/release.partial"))
	must(t, releaseFiles{"new": nil}.replace(parent+"/release"))
	equal(t, "files", namesIn(t, parent+"/release"), []string{"new"})
	equal(t, "folders", namesIn(t, parent), []string{"release"})
}

// matchesIn returns what the pattern's group matches in some files, sorted and without repeats.
func matchesIn(t *testing.T, dir, pattern string, globs ...string) []string {
	found := map[string]bool{}
	for _, glob := range globs {
		paths, err := filepath.Glob(filepath.Join(dir, glob))
		must(t, err)
		for _, path := range paths {
			for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(read(t, path), -1) {
				found[string(match[1])] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(found))
}

func TestManifestsAndChartNameTheRelease(t *testing.T) {
	dir := smallRelease(t, testParameters)
	digest := entriesOf(t, openArchive(t, dir+"/ipvs-proxy-v1.2.3-rc.1-image.tar"))[0].Digest.String()
	image := "registry.invalid/team/ipvs-proxy:v1.2.3-rc.1@" + digest
	equal(t, "image.txt", string(read(t, dir+"/image.txt")), image+"\n")

	chart := unpack(t, dir+"/ipvs-proxy-1.2.3-rc.1.tgz") + "/ipvs-proxy"
	equal(t, "Chart.yaml", matchesIn(t, chart, `(?m)^((?:v|appV)ersion: .*)`, "Chart.yaml"), []string{`appVersion: "v1.2.3-rc.1"`, `version: "1.2.3-rc.1"`})
	var values struct {
		Image          struct{ Repository, Tag string }
		PrometheusRule struct{ DocsURL string }
	}
	must(t, yaml.Unmarshal(read(t, chart+"/values.yaml"), &values))
	equal(t, "the chart's image", values.Image.Repository+":"+values.Image.Tag, image)
	equal(t, "the chart's docsURL", values.PrometheusRule.DocsURL, testParameters.docsURL)
	equal(t, "the chart's links, to which its template adds the address",
		matchesIn(t, chart, `runbook_url: ([^#]*)#`, "files/alerts.yaml"), []string{"docs/runbooks.md"})

	for _, archive := range []string{"manifests", "linux-amd64"} {
		files := unpack(t, dir+"/ipvs-proxy-v1.2.3-rc.1-"+archive+".tar.gz")
		equal(t, "images", matchesIn(t, files, `\bimage: (\S+)`, "deploy/*.yaml", "deploy/base/*.yaml"), []string{image})
		equal(t, "links", matchesIn(t, files, `runbook_url: (\S*)#`, "deploy/*.yaml"), []string{"https://docs.invalid/tree/docs/runbooks.md"})
		equal(t, "deploy/chart", string(read(t, files+"/deploy/chart/values.yaml")), string(read(t, chart+"/values.yaml")))
		equal(t, "the image that the manual's sed commands replace",
			matchesIn(t, files, `s.(\S+/ipvs-proxy:[^|#]+).\$IMAGE`, "*.md", "docs/*.md", "deploy/*.md"), []string{image})
	}
}

func TestWithoutDocsURLTheRunbooksAreInTheArchive(t *testing.T) {
	p := testParameters
	p.docsURL = ""
	files := unpack(t, smallRelease(t, p)+"/ipvs-proxy-v1.2.3-rc.1-manifests.tar.gz")
	equal(t, "links", matchesIn(t, files, `runbook_url: (\S*)#`, "deploy/*.yaml"), []string{"docs/runbooks.md"})
	read(t, files+"/docs/runbooks.md")
}

func TestAChartWithoutAValueIsRefused(t *testing.T) {
	_, err := pin{parameters: testParameters}.rewrite("deploy/chart/Chart.yaml", []byte("version: 1.0.0\n"))
	if err == nil || !strings.Contains(err.Error(), `0 lines that begin with "appVersion:"`) {
		t.Errorf("got %v", err)
	}
}

// describeInSBOM returns the SHA-256 and the libraries that an SBOM gives for one program.
func describeInSBOM(t *testing.T, path, ref string) (sha256 string, libraries []string) {
	var s sbom
	must(t, json.Unmarshal(read(t, path), &s))
	components := map[string]component{}
	for _, c := range s.Components {
		components[c.Ref] = c
	}
	i := slices.IndexFunc(s.Dependencies, func(d dependency) bool { return d.Ref == ref })
	if i < 0 || len(components[ref].Hashes) != 1 {
		t.Fatalf("%s does not describe %s", path, ref)
	}
	for _, library := range s.Dependencies[i].DependsOn {
		libraries = append(libraries, components[library].PURL)
	}
	return components[ref].Hashes[0].Content, libraries
}

func TestSBOM(t *testing.T) {
	sum, libraries := describeInSBOM(t, smallRelease(t, testParameters)+"/ipvs-proxy-v1.2.3-rc.1.cdx.json", "windows-amd64/kubectl-ipvs.exe")
	equal(t, "SHA-256", sum, checksum([]byte("plug-in for windows")))
	equal(t, "libraries", libraries, []string{
		"pkg:golang/stdlib@v1.26.8", "pkg:golang/example.com/plain@v2.0.0%2Bincompatible", "pkg:golang/example.com/new@v1.1.0",
	})
}
