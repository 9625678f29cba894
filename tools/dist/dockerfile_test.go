//go:build release

package main

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"go/version"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

func TestDockerfileBuildsTheSameImage(t *testing.T) {
	need(t, "buildah", "buildah")
	dir := checkout(t, "022")
	storage := t.TempDir()
	buildah := func(args ...string) string {
		t.Helper()
		// With no network, nothing can come from a registry or a module proxy.
		return run(t, dir, append([]string{"unshare", "--net", "env", "BUILDAH_ISOLATION=chroot",
			"buildah", "--storage-driver=vfs", "--root=" + storage + "/root", "--runroot=" + storage + "/run"}, args...)...)
	}
	run(t, dir, "go", "mod", "download")
	context, name, volumes := golangStandIn(t, dir)
	buildah("build", "--tag="+name, context)

	for _, arch := range architectures {
		tag := "localhost/dockerfile:" + arch
		archive := t.TempDir() + "/image.tar"
		buildah(slices.Concat([]string{
			"build", "--pull-never", "--identity-label=false", "--tag=" + tag, "--build-arg=VERSION=" + testVersion, "--platform=linux/" + arch,
			"--build-arg=BUILDPLATFORM=linux/" + runtime.GOARCH, // buildah 1.28 would look for a builder of the target's
		}, volumes, []string{"."})...)
		buildah("push", tag, "oci-archive:"+archive)
		runMake(t, dir, "image", "ARCH="+arch)
		if diff := cmp.Diff(describe(t, dir+"/dist/ipvs-proxy.tar"), describe(t, archive)); diff != "" {
			t.Errorf("%s (-make image +Dockerfile):\n%s", arch, diff)
		}
	}

	container := strings.TrimSpace(buildah("from", "--pull-never", "localhost/dockerfile:"+runtime.GOARCH))
	for _, command := range [][]string{{"ipvs-proxy"}, {"kube-proxy"}, {"/go-runner", "/usr/local/bin/kube-proxy"}} {
		if got := buildah(slices.Concat([]string{"run", container, "--"}, command, []string{"--version"})...); got != versionLine {
			t.Errorf("%s --version printed %q, want %q", command, got, versionLine)
		}
	}
}

// golangStandIn returns the build context of an image to take the place of the
// Go image that go.mod calls for. It is empty until the volumes give it this
// machine's programs, Go toolchain and caches.
func golangStandIn(t *testing.T, module string) (context, name string, volumes []string) {
	goEnv := func(variable string) string { return strings.TrimSpace(run(t, module, "go", "env", variable)) }
	files := fstest.MapFS{
		"Containerfile": {Data: []byte("FROM scratch\nCOPY root /\nENV PATH=/goroot/bin:/usr/bin GOMODCACHE=/modules GOCACHE=/cache GOPROXY=off\n")},
		"root/tmp":      {Mode: fs.ModeDir},
	}
	for _, link := range []string{"bin", "lib", "lib64"} {
		files["root/"+link] = &fstest.MapFile{Data: []byte("usr/" + link), Mode: fs.ModeSymlink}
	}
	context = t.TempDir()
	must(t, os.CopyFS(context, files))
	wanted := "go" + strings.TrimSpace(run(t, module, "go", "list", "-m", "-f", "{{.GoVersion}}"))
	return context, "localhost/golang:" + strings.TrimPrefix(version.Lang(wanted), "go"), []string{
		"--volume=/usr:/usr:ro", "--volume=" + goEnv("GOROOT") + ":/goroot:ro",
		"--volume=" + goEnv("GOMODCACHE") + ":/modules", "--volume=" + goEnv("GOCACHE") + ":/cache",
	}
}

// contents is all that a container gets from its image.
type contents struct {
	Platform string
	Config   v1.Config
	Files    []string
}

func describe(t *testing.T, archive string) contents {
	index := openArchive(t, archive)
	image, err := index.Image(entriesOf(t, index)[0].Digest)
	must(t, err)
	config, err := image.ConfigFile()
	must(t, err)
	found := contents{Platform: config.Platform().String(), Config: config.Config}
	files := mutate.Extract(image)
	defer files.Close()
	for r := tar.NewReader(files); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			slices.Sort(found.Files)
			return found
		}
		must(t, err)
		content, err := io.ReadAll(r)
		must(t, err)
		found.Files = append(found.Files,
			fmt.Sprintf("%s %v %d:%d %s %x", path.Clean(h.Name), h.FileInfo().Mode(), h.Uid, h.Gid, h.Linkname, sha256.Sum256(content)))
	}
}
