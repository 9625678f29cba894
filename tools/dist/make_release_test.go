//go:build release

package main

import (
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestMakeRelease(t *testing.T) {
	p := testParameters
	p.version = testVersion
	release := func(dir, umask, version string) string {
		run(t, dir, "sh", "-ec", `umask "$0"; MAKEFLAGS= make release "$@"`, umask,
			"VERSION="+version, "REGISTRY="+p.registry, "DOWNLOAD_URL="+p.downloadURL, "DOCS_URL="+p.docsURL)
		return dir + "/dist/release"
	}
	dir := release(checkout(t, "022"), "022", p.version)

	// The second checkout differs in its path, time and umask. It is also a git repository, and holds an earlier release.
	other := checkout(t, "077")
	run(t, other, "git", "init", "--quiet")
	must(t, releaseFiles{"ipvs-proxy-0.0.0-old.tgz": nil}.replace(other+"/dist/release"))
	second := release(other, "077", p.chartVersion())
	equal(t, "the checksums of two checkouts", string(read(t, second+"/SHA256SUMS")), string(read(t, dir+"/SHA256SUMS")))
	checkChecksums(t, dir)
	checkChecksums(t, second)

	binaries := krewBinaries(t, dir, p)
	equal(t, "platforms", slices.Sorted(maps.Keys(binaries)), []string{"darwin-amd64", "darwin-arm64", "linux-amd64", "linux-arm64", "windows-amd64"})
	for platform, path := range binaries {
		checkBinary(t, dir, platform, path)
	}
	if got := run(t, dir, binaries["linux-"+runtime.GOARCH], "--version"); !strings.Contains(got, p.version) {
		t.Errorf("the plug-in's version is %q, want %s", got, p.version)
	}
	for _, arch := range architectures {
		proxy := unpack(t, dir+"/ipvs-proxy-"+p.version+"-linux-"+arch+".tar.gz") + "/ipvs-proxy"
		checkBinary(t, dir, "linux-"+arch, proxy)
		if arch == runtime.GOARCH {
			equal(t, "the proxy's version", run(t, dir, proxy, "--version"), versionLine)
		}
	}
}

// checkBinary compares what "go version -m" says of a binary with its platform, and with the release's SBOM.
func checkBinary(t *testing.T, dir, platform, path string) {
	info := run(t, dir, "go", "version", "-m", path)
	goos, goarch, _ := strings.Cut(platform, "-")
	if !strings.Contains(info, "GOOS="+goos+"\n") || !strings.Contains(info, "GOARCH="+goarch+"\n") {
		t.Errorf("the binary for %s is:\n%s", platform, info)
	}
	want := []string{"pkg:golang/stdlib@v" + strings.TrimPrefix(runtime.Version(), "go")}
	for line := range strings.Lines(info) {
		if fields := strings.Fields(line); fields[0] == "dep" {
			want = append(want, "pkg:golang/"+fields[1]+"@"+strings.ReplaceAll(fields[2], "+", "%2B"))
		}
	}
	ref := platform + path[strings.LastIndex(path, "/"):]
	sum, libraries := describeInSBOM(t, dir+"/ipvs-proxy-"+testVersion+".cdx.json", ref)
	equal(t, "the SHA-256 of "+ref, sum, checksum(read(t, path)))
	equal(t, "the libraries of "+ref, libraries, want)
}

func TestMakeReleaseChecksItsParametersFirst(t *testing.T) {
	dir := checkout(t, "022")
	for want, args := range map[string][]string{
		"VERSION is missing":      {"REGISTRY=example.com", "DOWNLOAD_URL=https://example.com"},
		`VERSION is "1: 2"`:       {"VERSION=1: 2", "REGISTRY=example.com", "DOWNLOAD_URL=https://example.com"},
		"REGISTRY is missing":     {"VERSION=v1.2.3", "DOWNLOAD_URL=https://example.com"},
		"DOWNLOAD_URL is missing": {"VERSION=v1.2.3", "REGISTRY=example.com"},
	} {
		cmd := exec.CommandContext(t.Context(), "make", append(args, "release")...)
		cmd.Dir = dir
		cmd.Env = append(os.Environ(), "MAKEFLAGS=", "VERSION=", "REGISTRY=", "DOWNLOAD_URL=")
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%q: got %v, want an error with %q:\n%s", args, err, want, out)
		}
		equal(t, "what is built", namesIn(t, dir+"/bin"), []string{"dist"})
	}
}
