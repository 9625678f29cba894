//go:build cluster

package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest"
	"github.com/ipvs-proxy/ipvs-proxy/internal/ociimage"
)

const (
	nodeAddress   = "192.0.2.2"
	workloadImage = "localhost/workload:test"
	// pauseImage is in deploy/hand-back.yaml. The guest can pull nothing, so the
	// workload, which also only waits, takes its name.
	pauseImage = "registry.k8s.io/pause:3.10"
)

// joinNode makes the guest a node that has the workload's image and the proxy's.
func (l *lab) joinNode(t *testing.T, proxyArchive string) {
	testdata, err := filepath.Abs("testdata")
	must(t, err)
	for _, line := range []string{
		"ip address add " + nodeAddress + "/24 dev eth0",
		"ip link set eth0 up",
		"mount -t cgroup2 cgroup2 /sys/fs/cgroup",
		"mount --make-rshared /",
		"mkdir -p /var/lib/containerd /var/lib/kubelet /run/cni-config",
		// Overlays do not stack on the guest's root, which is one itself.
		"mount -t tmpfs tmpfs /var/lib/containerd",
		"mount -t tmpfs tmpfs /var/lib/kubelet",
	} {
		l.onNode(t, strings.Fields(line)...)
	}
	l.onNode(t, "cp", filepath.Join(testdata, "pods.conflist"), "/run/cni-config")
	l.startOnNode(t, "containerd", "--config", filepath.Join(testdata, "containerd.toml"))
	workloadArchive := l.buildWorkload(t)
	eventually(t, func() error { _, err := l.tryOnNode("ctr", "version"); return err })
	for _, archive := range []string{workloadArchive, proxyArchive} {
		l.onNode(t, "ctr", "--namespace=k8s.io", "images", "import", archive)
	}
	l.onNode(t, "ctr", "--namespace=k8s.io", "images", "tag", workloadImage, pauseImage)
	l.startOnNode(t, l.programs["kubelet"], "--config", filepath.Join(testdata, "kubelet.yaml"),
		"--kubeconfig", l.path(controlplane.AdminKubeconfig), "--node-ip", nodeAddress)
	eventually(t, func() error { _, err := l.try("kubectl", "get", "node/guest"); return err })
	l.kubectl(t, "wait --for=condition=Ready node/guest --timeout=-1s")
}

// buildWorkload leaves the program in the lab's folder, and returns the path of its image.
func (l *lab) buildWorkload(t *testing.T) string {
	must(t, gobuild.Program(t.Context(), gobuild.Module+"/e2e/cluster/workload", l.path("workload")))
	binary, err := os.ReadFile(l.path("workload"))
	must(t, err)
	image, err := ociimage.Build(ociimage.Spec{Arch: "amd64", Program: "workload", Binary: binary})
	must(t, err)
	archive, err := ociimage.Archive(image, workloadImage)
	must(t, err)
	must(t, os.WriteFile(l.path("workload.tar"), archive, 0o644))
	return l.path("workload.tar")
}

func (l *lab) tryOnNode(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	var output bytes.Buffer
	status, err := l.guest.Run(ctx, guest.Command{Args: args}, &output, &output)
	if err == nil && status != 0 {
		err = fmt.Errorf("exit status %d", status)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, &output)
	}
	return output.String(), nil
}

// onNode runs a command in the guest and returns its output.
func (l *lab) onNode(t *testing.T, args ...string) string {
	t.Helper()
	out, err := l.tryOnNode(args...)
	must(t, err)
	return out
}

// startOnNode starts a daemon, with its log in the lab's folder. It ends with the guest.
func (l *lab) startOnNode(t *testing.T, args ...string) {
	t.Helper()
	log := l.path(filepath.Base(args[0]) + ".log")
	l.onNode(t, append([]string{"sh", "-c", `setsid "$@" >>"$0" 2>&1 &`, log}, args...)...)
	t.Logf("started %s", filepath.Base(args[0]))
}
