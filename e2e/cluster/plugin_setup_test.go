//go:build cluster

package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
)

const developerKubeconfig = "developer.kubeconfig"

// openShop applies shop.yaml, starts its clients, and writes the developer's kubeconfig.
func (l *lab) openShop(t *testing.T) {
	l.kubectl(t, "apply -f testdata/shop.yaml")
	l.kubectl(t, `-n shop patch service/admin --subresource=status -p {"status":{"loadBalancer":{"ingress":[{"ip":"203.0.113.1"}]}}}`)
	l.kubectl(t, "-n shop wait --for=condition=Ready pod --all --timeout=-1s")
	l.awaitPod(t, firstNode, kubeadmPods, proxyImage)
	eventually(t, func() error { _, err := l.askFromNode("10.96.0.80:80"); return err })
	l.kubectl(t, "apply -f testdata/shop-clients.yaml")
	l.kubectl(t, "-n shop wait --for=condition=Ready pod --all --timeout=-1s")

	kubeconfig, err := clientcmd.LoadFromFile(l.path(controlplane.AdminKubeconfig))
	must(t, err)
	current := kubeconfig.Contexts[kubeconfig.CurrentContext]
	current.Namespace = "shop"
	kubeconfig.AuthInfos[current.AuthInfo].Token = l.kubectl(t, "-n shop create token developer --duration=2h")
	must(t, clientcmd.WriteToFile(*kubeconfig, l.path(developerKubeconfig)))
}

// buildPlugin puts the plug-in where the lab's kubectl finds it.
func (l *lab) buildPlugin(t *testing.T) {
	must(t, gobuild.Program(t.Context(), gobuild.Module+"/cmd/kubectl-ipvs", l.path("plugins/kubectl-ipvs")))
}

// A pluginRun is a command line of "kubectl ipvs", whose arguments hold no spaces, and the result that it must have.
type pluginRun struct {
	line   string
	status int
	// want holds patterns that the output must match, and unwanted those that it must not.
	want, unwanted []string
}

// runPlugin makes a subtest of each run. kubeconfig is a file in the lab's folder.
func (l *lab) runPlugin(t *testing.T, kubeconfig string, runs []pluginRun) {
	for _, run := range runs {
		t.Run(run.line, func(t *testing.T) {
			out, status := l.plugin(t, kubeconfig, run.line)
			if status != run.status {
				t.Errorf("the exit status is %d, want %d", status, run.status)
			}
			for _, pattern := range run.want {
				if !regexp.MustCompile("(?m)" + pattern).MatchString(out) {
					t.Errorf("nothing matches %q", pattern)
				}
			}
			for _, pattern := range run.unwanted {
				if regexp.MustCompile("(?m)" + pattern).MatchString(out) {
					t.Errorf("something matches %q", pattern)
				}
			}
		})
	}
}

// plugin runs "kubectl ipvs", and logs and returns all that it prints.
func (l *lab) plugin(t *testing.T, kubeconfig, line string) (output string, status int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), stepTimeout)
	defer cancel()
	// An emulated node is slower than the default timeout allows for.
	cmd := exec.CommandContext(ctx, l.programs["kubectl"], strings.Fields("ipvs "+line+" --node-timeout=1m")...)
	cmd.Env = []string{"HOME=" + l.dir, "PATH=" + l.path("plugins"), "KUBECONFIG=" + l.path(kubeconfig)}
	var out []byte
	began := time.Now()
	err := l.plane.Namespace().Do(func() (err error) { out, err = cmd.CombinedOutput(); return err })
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must(t, err)
	}
	status = cmd.ProcessState.ExitCode()
	t.Logf("kubectl ipvs %s (%.1fs, exit status %d)\n%s", line, time.Since(began).Seconds(), status, out)
	return string(out), status
}

// cutOffProxy keeps the real node's proxy from the API server until the test ends. The kubelet keeps its connections.
func (l *lab) cutOffProxy(t *testing.T) {
	cgroup := strings.TrimSpace(l.onNode(t, "sh", "-ec", "sed -n 's|^0::/||p' /proc/$(pgrep -xo kube-proxy)/cgroup"))
	rule := strings.Fields(fmt.Sprintf("OUTPUT -p tcp --dport %d -m cgroup --path %s -j REJECT --reject-with tcp-reset", controlplane.APIServer.Port(), cgroup))
	l.onNode(t, append([]string{"iptables", "-A"}, rule...)...)
	t.Cleanup(func() { l.onNode(t, append([]string{"iptables", "-D"}, rule...)...) })
}

// askedToRepeat holds the cluster for the time in $KEEP, if that is set. It reports whether the steps are to run again.
func (l *lab) askedToRepeat(t *testing.T) bool {
	if os.Getenv("KEEP") == "" {
		return false
	}
	keep, err := time.ParseDuration(os.Getenv("KEEP"))
	must(t, err)
	t.Logf("The cluster stays up for %v.\nTo rebuild the plug-in and repeat the steps: touch %s\nTo end the test: touch %s\n"+
		"For a shell: nsenter --net=/proc/%d/fd/%d env KUBECONFIG=%s PATH=%s:$PATH bash",
		keep, l.path("repeat"), l.path("end"), os.Getpid(), l.plane.Namespace().FD(), l.path(controlplane.AdminKubeconfig), l.path("plugins"))
	for deadline := time.Now().Add(keep); time.Now().Before(deadline) && os.Remove(l.path("end")) != nil; time.Sleep(time.Second) {
		if os.Remove(l.path("repeat")) == nil {
			return true
		}
	}
	return false
}
