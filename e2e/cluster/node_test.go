//go:build cluster

package cluster

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest"
)

const nodeAddress = "192.0.2.2"

// joinNode makes the guest a node that has the workload's image, and those in the archives. One of them must be ours.
func (l *lab) joinNode(t *testing.T, archives ...string) {
	testdata, err := filepath.Abs("testdata")
	must(t, err)
	for _, line := range []string{
		"ip address add " + nodeAddress + "/24 dev eth0",
		"ip link set eth0 up",
		// Outside the IPVS mode, the node reaches a ClusterIP only if it has a route there. The gateway leads nowhere.
		"ip route add default via " + controlplane.APIServer.Addr().String(),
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
	archives = append(archives, l.buildWorkload(t))
	eventually(t, func() error { _, err := l.tryOnNode("ctr", "version"); return err })
	for _, archive := range archives {
		l.onNode(t, "ctr", "--namespace=k8s.io", "images", "import", archive)
	}
	l.onNode(t, "ctr", "--namespace=k8s.io", "images", "tag", proxyImage, pageImage)
	l.startOnNode(t, l.programs["kubelet"], "--config", filepath.Join(testdata, "kubelet.yaml"),
		"--kubeconfig", l.path(controlplane.AdminKubeconfig), "--node-ip", nodeAddress)
	eventually(t, func() error { _, err := l.try("kubectl", "get", "node/guest"); return err })
	l.kubectl(t, "wait --for=condition=Ready node/guest --timeout=-1s")
}

func (l *lab) tryOnNode(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	status, err := l.guest.Run(ctx, guest.Command{Args: args}, &stdout, &stderr)
	if err == nil && status != 0 {
		err = fmt.Errorf("exit status %d", status)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(args, " "), err, &stdout, &stderr)
	}
	return stdout.String() + stderr.String(), nil
}

// onNode runs a command in the guest and returns its output, and after that its errors:
// the two arrive in no fixed order.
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
