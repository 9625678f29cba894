//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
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
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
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
	first := filepath.Join(dir, "first.yaml")
	second := filepath.Join(dir, "second.yaml")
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

func TestDropInAnEditThatWouldNotStartStopsNothing(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	dir := t.TempDir()
	path := filepath.Join(dir, "config.yaml")
	wantExit(t, s.Exec(s.Node2, rig.Flags("--write-config-to="+path)), 0)
	good := readText(t, path)
	kubeconfig := regexp.MustCompile(`kubeconfig: (.*)`).FindStringSubmatch(good)[1]
	s.WriteFile(dir, "elsewhere", regexp.MustCompile(`https://[^"\s]+`).ReplaceAllString(readText(t, kubeconfig), "https://127.0.0.1:1"))
	wantRefused := func(value string) {
		t.Helper()
		s.Eventually(func() error {
			if !bytes.Contains(s.Responds(s.Node2.Host, rig.Loopback.At(rig.MetricsPort), "/metrics", http.StatusOK), []byte("\nipvs_proxy_config_refused "+value)) {
				return fmt.Errorf("ipvs_proxy_config_refused is not %s", value)
			}
			return nil
		})
	}
	s.SetSysctl(s.Node2.Host, "net.ipv4.conf.all.arp_ignore", "0")
	wantExit(t, s.Exec(s.Node2, rig.Flags("--init-only")), 0)
	s.Start(s.Node2, rig.ConfigFile(path), rig.Confined())

	hardFail := []string{"bindAddressHardFail: false", "bindAddressHardFail: true"}
	for cause, edit := range map[string][]string{
		"ipvs.syncPeriod: want a duration": {"syncPeriod: 30s", "syncPeriod: soon"},
		"read the kubeconfig":              {kubeconfig, filepath.Join(dir, "absent")},
		"connection refused":               {kubeconfig, filepath.Join(dir, "elsewhere")},
		"arp_ignore":                       {"strictARP: false", "strictARP: true"},
		"cannot assign requested address":  append([]string{"127.0.0.1:10249", "198.51.100.99:10249"}, hardFail...),
	} {
		s.WriteFile(dir, "config.yaml", strings.NewReplacer(edit...).Replace(good))
		s.Logs(s.Node2, "the proxy keeps the old configuration.*"+cause)
	}
	wantRefused("1")
	s.WriteFile(dir, "config.yaml", good)
	wantRefused("0")
	web := balancerOf(s, "web", s.FarA)
	s.Apply(web)
	s.Reaches(s.FarClient, web.ClusterIP(), s.FarA)

	s.WriteFile(dir, "config.yaml", strings.NewReplacer(append(hardFail, "127.0.0.1:10249", "0.0.0.0:10249")...).Replace(good))
	wantExit(t, s.WaitExit(s.Node2), 1, "config.yaml has changed")
}

func TestDropInAPIServerByNameIsNeverBound(t *testing.T) {
	s := rig.BeginBare(t)
	dir := t.TempDir()
	path := filepath.Join(dir, "config.yaml")
	addr := controlplane.APIServer.Addr().String()
	wantExit(t, s.Exec(s.Node2, rig.Flags("--write-config-to="+path)), 0)
	kubeconfigPath := regexp.MustCompile(`kubeconfig: (.*)`).FindStringSubmatch(readText(t, path))[1]
	kubeconfig, err := clientcmd.LoadFromFile(kubeconfigPath)
	if err != nil {
		t.Fatal(err)
	}
	for _, cluster := range kubeconfig.Clusters {
		cluster.Server = strings.Replace(cluster.Server, addr, "api.test", 1)
		cluster.TLSServerName = addr
	}
	hosts, _ := os.ReadFile("/etc/hosts") // the guest may have none
	t.Cleanup(func() { s.WriteFile("/etc", "hosts", string(hosts)) })
	s.WriteFile("/etc", "hosts", addr+" api.test\n"+string(hosts))
	byName := filepath.Join(dir, "kubeconfig")
	if err := clientcmd.WriteToFile(*kubeconfig, byName); err != nil {
		t.Fatal(err)
	}
	s.Start(s.Node2, rig.Flags("--watch-nodes=false"), rig.Config(func(c *rig.Configuration) { c.ClientConnection.Kubeconfig = byName }))

	web := balancerOf(s, "web", s.FarA).With(func(svc *corev1.Service) { svc.Spec.ExternalIPs = []string{addr} })
	s.Apply(web)

	s.Reaches(s.FarClient, web.ClusterIP(), s.FarA)
	if bound := s.Run(s.Node2.Host, "ip -o addr show dev kube-ipvs0"); strings.Contains(bound, " "+addr+"/") {
		t.Errorf("the API server's address is bound:\n%s", bound)
	}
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
		shape := metricShape{Type: family.GetType().String()}
		metric := family.GetMetric()[0]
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
	rig.Slow(t)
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
	rig.Slow(t)
	s := rig.BeginBare(t)
	var squatter net.Listener
	if err := s.Node2.Do(func() (err error) { squatter, err = net.Listen("tcp", ":30902"); return err }); err != nil {
		t.Fatal(err)
	}
	defer squatter.Close()
	owner := balancerOf(s, "owner", s.FarA)
	checked := checkedService(s, 30902, s.FarA)
	rival := s.Service("rival").DualStack().WithEndpoints(rig.Ready(s.FarB)).With(func(svc *corev1.Service) {
		svc.Spec.ExternalIPs = []string{owner.ClusterIP().Addrs.V4.String()}
		svc.Spec.Ports = svc.Spec.Ports[:1] // each port would have an Event, and a delay, of its own
	})
	s.Apply(owner, rival, checked)
	dir := t.TempDir()
	path := filepath.Join(dir, "config.yaml")
	wantExit(t, s.Exec(s.Node2, rig.Flags("--write-config-to="+path)), 0)
	s.Start(s.Node2, rig.ConfigFile(path))
	s.WriteFile(dir, "config.yaml", strings.Replace(readText(t, path), "mode: ipvs", "mode: ivps", 1))

	// A node sends one Event at a time, each after up to 30 s.
	missing := map[string]*rig.Service{"AddressConflict": rival, "FailedToStartServiceHealthcheck": checked}
	s.EventuallyAfter(2*time.Minute, func() error {
		maps.DeleteFunc(missing, func(reason string, svc *rig.Service) bool {
			return slices.ContainsFunc(s.Events(svc), func(e corev1.Event) bool { return e.Reason == reason && e.Type == corev1.EventTypeWarning })
		})
		if len(missing) > 0 {
			return fmt.Errorf("no Event for %q", slices.Sorted(maps.Keys(missing)))
		}
		if !slices.ContainsFunc(s.NodeEvents(s.Node2), func(e corev1.Event) bool {
			return e.Reason == "ProxyConfigurationRefused" && strings.Contains(e.Message, "ivps")
		}) {
			return errors.New("no Event on the Node for the refused configuration")
		}
		return nil
	})
}
