//go:build release

package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// The tests with this tag judge what the Makefile and the Dockerfile really
// build, with the programs that will read it. "make test-release" runs them.

const (
	testVersion = "v0.0.0-test"
	versionLine = "ipvs-proxy " + testVersion + "\n"
)

var architectures = []string{"amd64", "arm64"}

func need(t *testing.T, program, debianPackage string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		t.Fatalf("%s is missing; on Debian, run: apt-get install --no-install-recommends %s", program, debianPackage)
	}
}

// run returns a command's standard output, and fails the test if the command does.
func run(t *testing.T, dir string, command ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = dir
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(command, " "), err, stdout, &stderr)
	}
	return string(stdout)
}

// checkout copies the working tree under a umask, so that no test replaces what is in its bin and dist.
func checkout(t *testing.T, umask string) (dir string) {
	dir = t.TempDir()
	const script = `umask "$1"; git ls-files -z --cached --others --exclude-standard |
		tar -c --null --ignore-failed-read -T - | tar -x --touch --no-same-permissions -C "$2"`
	run(t, repository, "sh", "-ec", script, "sh", umask, dir)
	return dir
}

func runMake(t *testing.T, dir string, args ...string) {
	t.Helper()
	// Variables that were given to the outer make would reach this one.
	run(t, dir, append([]string{"env", "MAKEFLAGS=", "make", "VERSION=" + testVersion, "IMAGE=" + imageName}, args...)...)
}

func TestMakeDist(t *testing.T) {
	first := checkout(t, "022")
	second := checkout(t, "077")
	for _, dir := range []string{first, second} {
		runMake(t, dir, "dist", "ARCHES="+strings.Join(architectures, " "))
	}
	run(t, first+"/dist", "sha256sum", "--check", "--strict", "SHA256SUMS")
	if diff := cmp.Diff(string(read(t, first+"/dist/SHA256SUMS")), string(read(t, second+"/dist/SHA256SUMS"))); diff != "" {
		t.Errorf("two checkouts give different archives:\n%s", diff)
	}
	for _, arch := range architectures {
		unpacked := t.TempDir()
		run(t, unpacked, "tar", "-xf", first+"/dist/ipvs-proxy-"+testVersion+"-linux-"+arch+".tar.gz")
		run(t, unpacked, "diff", "--recursive", "--no-dereference", first+"/deploy", "deploy")
		read(t, filepath.Join(unpacked, unitPath))
		if got, err := architecture(read(t, unpacked+"/ipvs-proxy")); got != arch {
			t.Errorf("the archive for %s holds a program for %q: %v", arch, got, err)
		}
	}
}

// startContainerd returns the command line of ctr for an empty containerd that has no network.
func startContainerd(t *testing.T) (ctr []string) {
	need(t, "containerd", "containerd")
	dir := t.TempDir()
	const config = "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']\n"
	must(t, os.WriteFile(dir+"/config.toml", []byte(config), 0o600))
	var log bytes.Buffer
	daemon := exec.CommandContext(t.Context(), "unshare", "--net", "containerd",
		"--config="+dir+"/config.toml", "--root="+dir+"/root", "--state="+dir+"/state", "--address="+dir+"/socket")
	daemon.Stderr = &log
	must(t, daemon.Start())
	t.Cleanup(func() {
		_ = daemon.Wait()
		if t.Failed() {
			t.Logf("containerd:\n%s", &log)
		}
	})
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if _, err := os.Stat(dir + "/socket"); err == nil {
			return []string{"ctr", "--address=" + dir + "/socket"}
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func TestContainerdImportsTheImage(t *testing.T) {
	dir := checkout(t, "022")
	ctr := startContainerd(t)
	for namespace, list := range map[string][]string{"one": {runtime.GOARCH}, "both": architectures} {
		runMake(t, dir, "image", "ARCH="+strings.Join(list, " "))
		for _, arch := range list {
			// Each namespace stands for a node, which takes only its own architecture.
			images := slices.Concat(ctr, []string{"--namespace=" + namespace + "-" + arch, "images"})
			options := []string{"--snapshotter=native", "--platform=linux/" + arch}
			run(t, dir, slices.Concat(images, []string{"import"}, options, []string{"dist/ipvs-proxy.tar"})...)
			// The mount ends with its mount namespace.
			mount := slices.Concat(images, []string{"mount"}, options, []string{imageName})
			const script = `root=$1; shift; "$@" "$root" >&2; cat "$root/usr/local/bin/kube-proxy"`
			got := run(t, dir, slices.Concat([]string{"unshare", "--mount", "sh", "-ec", script, "sh", t.TempDir()}, mount)...)
			if got != string(read(t, dir+"/bin/linux-"+arch+"/ipvs-proxy")) {
				t.Errorf("ARCH=%q: a node on %s does not get its binary", list, arch)
			}
		}
	}
}
