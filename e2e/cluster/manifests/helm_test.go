package manifests

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
)

const (
	root   = "../../.."
	deploy = root + "/deploy"
)

var helm = sync.OnceValues(func() (string, error) { return fetch.Helm(context.Background()) })

// A chart is the folder of a copy of ours. The test cache sees the files that
// this process reads, and not those that helm does.
type chart string

func copyChart(t *testing.T) chart {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(deploy+"/chart")))
	return chart(dir)
}

// run gives a helm command the chart and these values, on top of an API server's address.
func (c chart) run(t *testing.T, values string, args ...string) (string, error) {
	t.Helper()
	program, err := helm()
	must(t, err)
	home := t.TempDir()
	args = append(args, string(c), "--namespace=kube-system")
	for i, text := range []string{"apiServer: {host: 192.0.2.1}", values} {
		name := fmt.Sprint(i, ".yaml")
		write(t, filepath.Join(home, name), text)
		args = append(args, "--values="+name)
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = home
	cmd.Env = []string{"HOME=" + home}
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("helm %s: %w\n%s%s", args[0], err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// A release is the documents that each template has rendered, by the template's file name.
type release map[string][]string

var sourceLine = regexp.MustCompile(`(?m)^---\n# Source: ipvs-proxy/templates/(.*)\n`)

func (c chart) render(t *testing.T, values string) release {
	t.Helper()
	out, err := c.run(t, values, "template", "proxy")
	must(t, err)
	documents := sourceLine.Split(out, -1)[1:]
	r := release{}
	for i, source := range sourceLine.FindAllStringSubmatch(out, -1) {
		r[source[1]] = append(r[source[1]], strings.TrimSpace(documents[i])+"\n")
	}
	return r
}

func (r release) daemonSet(t *testing.T) appsv1.DaemonSet {
	t.Helper()
	return decode[appsv1.DaemonSet](t, r["daemonset.yaml"][0])
}

// decode fails on a field that the type lacks.
func decode[T any](t *testing.T, text string) (object T) {
	t.Helper()
	must(t, yaml.UnmarshalStrict([]byte(text), &object))
	return object
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o644))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
