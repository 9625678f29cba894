//go:build cluster

package cluster

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/process"
)

// stepTimeout bounds each command and each wait.
const stepTimeout = 3 * time.Minute

// A lab is a control plane on the host, and a guest to be its node.
type lab struct {
	dir      string // shared with the guest
	plane    *controlplane.ControlPlane
	guest    *guest.Guest
	programs map[string]string // the paths of the programs that try runs
	services int               // how many followsChanges has made
}

// startControlPlane returns a lab that has no guest and no controllers yet.
func startControlPlane(t *testing.T) *lab {
	cache, err := fetch.CacheDir()
	must(t, err)
	l := &lab{programs: map[string]string{"bash": "/bin/bash"}}
	l.dir, err = os.MkdirTemp(cache, "run-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(l.dir)) })

	fetching.Lock()
	defer fetching.Unlock()
	for _, name := range []string{"kubeadm", "kubectl", "kubelet", "kube-proxy"} {
		l.programs[name], err = fetch.Kubernetes(t.Context(), name)
		must(t, err)
	}
	l.programs["helm"], err = fetch.Helm(t.Context())
	must(t, err)
	l.plane, err = controlplane.Start(t.Context(), l.dir)
	must(t, err)
	t.Cleanup(l.plane.Close)
	return l
}

// fetching keeps parallel tests from running apt-get at once.
var fetching sync.Mutex

func (l *lab) startControllers(t *testing.T) {
	must(t, l.plane.WaitReady(t.Context()))
	must(t, l.plane.StartControllers(t.Context()))
	t.Cleanup(func() {
		if t.Failed() {
			l.explain(t)
		}
	})
}

func startLab(t *testing.T) *lab {
	if *imageArchive == "" {
		t.Fatal(`-image is missing; run "make test-cluster"`)
	}
	return bootLab(t)
}

// bootLab returns a lab whose guest is running, and is not a node yet.
func bootLab(t *testing.T) *lab {
	ctx := context.WithoutCancel(t.Context()) // the cleanups need the guest
	l := startControlPlane(t)
	fetching.Lock()
	err := fetch.Install(ctx, slices.Concat(fetch.NetworkTools, fetch.ContainerTools,
		[]fetch.Tool{fetch.QEMU, fetch.Depmod, {Program: "pgrep", Package: "procps"}})...)
	fetching.Unlock()
	must(t, err)
	l.guest, err = guest.Boot(ctx, guest.Config{Kernel: cmp.Or(os.Getenv("KERNEL"), fetch.DefaultKernel), Share: l.dir, Tap: l.plane.Tap})
	must(t, err)
	t.Cleanup(l.guest.Close)
	l.startControllers(t)
	return l
}

func (l *lab) path(name string) string { return filepath.Join(l.dir, name) }

// try runs one of the lab's programs on the host, as the cluster's administrator.
func (l *lab) try(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, l.programs[program], args...)
	cmd.WaitDelay = time.Second // a shell's children may outlive it
	path := filepath.Dir(l.programs["kubectl"]) + ":" + l.path("plugins") + ":" + os.Getenv("PATH")
	cmd.Env = []string{"HOME=" + l.dir, "PATH=" + path, "KUBECONFIG=" + l.path(controlplane.AdminKubeconfig)}
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := l.plane.Namespace().Do(cmd.Run); err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s%s", program, strings.Join(args, " "), cmp.Or(ctx.Err(), err), &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}

// kubectl runs a command line whose arguments hold no spaces.
func (l *lab) kubectl(t *testing.T, line string) string {
	t.Helper()
	began := time.Now()
	out, err := l.try("kubectl", strings.Fields(line)...)
	must(t, err)
	t.Logf("kubectl %s (%.0fs)", line, time.Since(began).Seconds())
	return out
}

// explain prints what is needed to understand a failure.
func (l *lab) explain(t *testing.T) {
	show := func(title, text string, err error) {
		if err != nil {
			text = err.Error()
		}
		t.Logf("%s:\n%s", title, process.Tail(text, 40))
	}
	for _, line := range []string{
		"get nodes,pods,endpointslices -A -o wide",
		"get events -A --field-selector type=Warning",
		"-n kube-system logs --all-containers --prefix --ignore-errors --tail=30 -l k8s-app",
		"-n kube-system logs --all-containers --prefix --ignore-errors --tail=30 -l app.kubernetes.io/name",
	} {
		out, err := l.try("kubectl", append(strings.Fields(line), "--request-timeout=10s")...)
		show("kubectl "+line, out, err)
	}
	if l.guest == nil {
		return
	}
	out, err := l.tryOnNode("ipvsadm", "-Ln")
	show("ipvsadm -Ln", out, err)
	for _, name := range []string{"console.log", "containerd.log", "kubelet.log"} {
		if text, err := os.ReadFile(l.path(name)); err == nil {
			show(name, string(text), nil)
		}
	}
}

// eventually waits until check succeeds.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(stepTimeout)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", stepTimeout, err)
		}
		time.Sleep(time.Second)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
