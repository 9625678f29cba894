//go:build neighbours

package neighbours

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// folder is set by the lab.
var folder = flag.String("neighbours", "", "the folder with the neighbours' programs and CRDs")

// startLimit only bounds a failure. These programs are large, and the guest may be emulated.
const startLimit = 3 * time.Minute

// logPause keeps the reading of logs from taking the CPU from the programs that write them.
const logPause = time.Second

// A daemon is a neighbour's process on a node. A failure prints the end of its log.
type daemon struct {
	*rig.Proxy

	name string
}

// A launch says how to start a neighbour.
type launch struct {
	program   string
	env, args []string
	// script is a shell script that runs the program as "$@". By default it does no more.
	script string
}

func (c *cluster) launch(node *rig.Node, l launch) daemon {
	c.t.Helper()
	script := cmp.Or(l.script, `exec "$@"`)
	// Fewer garbage collections shorten the start.
	args := slices.Concat([]string{"KUBECONFIG=" + rig.AdminKubeconfig(), "GOGC=400"}, l.env,
		[]string{"sh", "-c", script, "sh", filepath.Join(*folder, l.program)}, l.args)
	process := c.LaunchBeside(node, rig.Program("env"), rig.OnlyArguments(args...))
	return daemon{process, fmt.Sprint(l.program, " on ", node)}
}

// waitForLog waits until each daemon has logged a text so many times.
func (c *cluster) waitForLog(text string, times int, daemons ...daemon) {
	c.t.Helper()
	for _, d := range daemons {
		c.EventuallyAfter(startLimit, func() error {
			if count := strings.Count(c.logOf(d), text); count < times {
				time.Sleep(logPause)
				return fmt.Errorf("%s has logged %q %d times, want %d", d.name, text, count, times)
			}
			return nil
		})
		c.t.Logf("after %v, %s has logged %q", c.elapsed(), d.name, text)
	}
}

// logOf returns the log of a daemon, which must be running.
func (c *cluster) logOf(d daemon) string {
	c.t.Helper()
	if d.Ended() {
		c.t.Fatalf("%s has ended", d.name)
	}
	return d.Output()
}

// object parses an object of any kind.
func object(t *testing.T, text string) rig.Object {
	t.Helper()
	var parsed unstructured.Unstructured
	if err := yaml.Unmarshal([]byte(text), &parsed); err != nil {
		t.Fatalf("%v in:\n%.200s", err, text)
	}
	return &parsed
}

// installCRDs applies the folder's files that match a pattern. Each holds one CRD.
func (c *cluster) installCRDs(pattern string) {
	c.t.Helper()
	for _, path := range find(*folder, pattern) {
		text, err := os.ReadFile(path)
		if err != nil {
			c.t.Fatal(err)
		}
		c.ApplyObjects(object(c.t, string(text)))
	}
}
