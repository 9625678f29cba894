//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// wantExit wants an exit status, and output that matches each pattern.
func wantExit(t *testing.T, exit rig.Exit, status int, patterns ...string) {
	t.Helper()
	missing := slices.DeleteFunc(slices.Clone(patterns), func(p string) bool { return regexp.MustCompile(p).MatchString(exit.Output) })
	if exit.Status != status || len(missing) > 0 {
		t.Errorf("exit status %d, want %d; nothing matches %q in:\n%s", exit.Status, status, missing, exit.Output)
	}
}

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestDropInInitOnlyLetsTheProxyRunConfined(t *testing.T) {
	s := rig.BeginBare(t)
	for _, name := range ipvsSysctls {
		s.SetSysctl(s.Node2.Host, name, "0")
	}
	web := balancerOf(s, "web", s.PodA)
	s.Apply(web)
	wantExit(t, s.Exec(s.Node2, rig.Confined()), 1, `ipvs-proxy: .*--init-only`)

	wantExit(t, s.Exec(s.Node2, rig.Flags("--init-only")), 0)
	s.Start(s.Node2, rig.Confined())

	s.Expect(rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodA), rig.From(s.Outside, web.NodePort(s.Node2)).Reaches(s.PodA))
}

func TestDropInConfigRoundTripsAndAChangeEndsTheProxy(t *testing.T) {
	s := rig.BeginBare(t)
	dir := t.TempDir()
	first, second := filepath.Join(dir, "first.yaml"), filepath.Join(dir, "second.yaml")
	wantExit(t, s.Exec(s.Node2, withScheduler("wrr"), rig.Flags("--write-config-to="+first)), 0)
	wantExit(t, s.Exec(s.Node2, rig.ConfigFile(first), rig.Flags("--write-config-to="+second)), 0)
	text := readText(t, first)
	if diff := cmp.Diff(text, readText(t, second)); diff != "" || !strings.Contains(text, "scheduler: wrr") {
		t.Errorf("wrote:\n%s\nand from that (-first +second):\n%s", text, diff)
	}

	s.Start(s.Node2, rig.ConfigFile(first))
	s.WriteFile(dir, "first.yaml", strings.Replace(text, "wrr", "lc", 1))
	wantExit(t, s.WaitExit(s.Node2), 1, "first.yaml has changed")
}

func TestDropInVersionAndJSONLogs(t *testing.T) {
	s := rig.BeginBare(t)
	wantExit(t, s.Exec(s.Node2, rig.Flags("--version")), 0, `^ipvs-proxy \S+\n$`)

	s.Start(s.Node2, rig.Flags("--logging-format=json", "-v=4"))
	exit := s.Stop(s.Node2)
	wantExit(t, exit, 0, `"Starting"`)
	for line := range strings.Lines(exit.Output) {
		var entry struct{ Msg string }
		if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Msg == "" {
			t.Errorf("%q is no JSON entry with a message: %v", line, err)
		}
	}
}

// metricShape is what a dashboard relies on.
type metricShape struct {
	Type    string
	Labels  []string
	Buckets []float64
}

// scrapeShapes gives Node2's proxy something to count, and returns its kubeproxy_* families.
func scrapeShapes(t *testing.T, s *rig.Scenario, name string) map[string]metricShape {
	t.Helper()
	objects := balancerOf(s, name, s.FarA).Objects()
	for _, object := range objects {
		object.SetAnnotations(map[string]string{corev1.EndpointsLastChangeTriggerTime: time.Now().Format(time.RFC3339Nano)})
	}
	s.ApplyObjects(objects...)
	for _, path := range []string{"/healthz", "/livez"} {
		s.Responds(s.Node2.Host, rig.Loopback.At(10256), path, http.StatusOK)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(s.Responds(s.Node2.Host, rig.Loopback.At(rig.MetricsPort), "/metrics", http.StatusOK)))
	if err != nil {
		t.Fatal(err)
	}
	shapes := map[string]metricShape{}
	for name, family := range families {
		if !strings.HasPrefix(name, "kubeproxy_") {
			continue
		}
		shape, metric := metricShape{Type: family.GetType().String()}, family.GetMetric()[0]
		for _, label := range metric.GetLabel() {
			shape.Labels = append(shape.Labels, label.GetName())
		}
		for _, bucket := range metric.GetHistogram().GetBucket() {
			shape.Buckets = append(shape.Buckets, bucket.GetUpperBound())
		}
		shapes[name] = shape
	}
	return shapes
}

func TestDropInMetricsAndRoutes(t *testing.T) {
	s := rig.BeginBare(t)
	s.Start(s.Node2, rig.KubeProxy("ipvs"))
	theirs := scrapeShapes(t, s, "first")
	// kube-proxy shows this one only after a failure.
	theirs["kubeproxy_sync_proxy_rules_iptables_restore_failures_total"] = metricShape{Type: "COUNTER", Labels: []string{"ip_family"}}

	s.Start(s.Node2, withScheduler("wrr"))
	ours := scrapeShapes(t, s, "second")
	maps.DeleteFunc(theirs, func(name string, _ metricShape) bool { return strings.Contains(name, "_iptables_ct_state_") })
	if diff := cmp.Diff(theirs, ours); diff != "" {
		t.Errorf("metrics (-kube-proxy +ours):\n%s", diff)
	}

	if mode := string(s.Responds(s.Node2.Host, rig.Loopback.At(rig.MetricsPort), "/proxyMode", http.StatusOK)); mode != "ipvs" {
		t.Errorf("/proxyMode says %q, want ipvs", mode)
	}
	var configz struct {
		Config rig.Configuration `json:"kubeproxy.config.k8s.io"`
	}
	body := s.Responds(s.Node2.Host, rig.Loopback.At(rig.MetricsPort), "/configz", http.StatusOK)
	if err := json.Unmarshal(body, &configz); err != nil || configz.Config.IPVS.Scheduler != "wrr" {
		t.Errorf("/configz says %s (%v), want the scheduler wrr", body, err)
	}
}

func TestDropInEvents(t *testing.T) {
	s := rig.BeginBare(t)
	var squatter net.Listener
	if err := s.Node2.Do(func() (err error) { squatter, err = net.Listen("tcp", ":30902"); return err }); err != nil {
		t.Fatal(err)
	}
	defer squatter.Close()
	owner, checked := balancerOf(s, "owner", s.FarA), checkedService(s, 30902, s.FarA)
	rival := s.Service("rival").DualStack().WithEndpoints(rig.Ready(s.FarB)).With(func(svc *corev1.Service) {
		svc.Spec.ExternalIPs = []string{owner.ClusterIP().Addrs.V4.String()}
		svc.Spec.Ports = svc.Spec.Ports[:1] // each port would have an Event, and a delay, of its own
	})
	s.Apply(owner, rival, checked)
	s.Start(s.Node2)

	// A node sends one Event at a time, each after up to 30 s.
	missing := map[string]*rig.Service{"AddressConflict": rival, "FailedToStartServiceHealthcheck": checked}
	s.EventuallyAfter(time.Minute, func() error {
		maps.DeleteFunc(missing, func(reason string, svc *rig.Service) bool {
			return slices.ContainsFunc(s.Events(svc), func(e corev1.Event) bool { return e.Reason == reason && e.Type == corev1.EventTypeWarning })
		})
		if len(missing) > 0 {
			return fmt.Errorf("no Event for %q", slices.Sorted(maps.Keys(missing)))
		}
		return nil
	})
}
