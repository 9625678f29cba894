package manifests

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ipvs-proxy/ipvs-proxy/config"
)

const monitoring = `
podMonitor: {enabled: true, interval: 1m, labels: {release: stack}}
prometheusRule: {enabled: true, labels: {release: stack}}
dashboard: {enabled: true, namespace: grafana, annotations: {grafana_folder: Network}}
`

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// parsed gives a container's arguments and this file to the proxy's own parser.
func parsed(t *testing.T, container corev1.Container, file string) *config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	write(t, path, file)
	kubelet := strings.NewReplacer("/etc/ipvs-proxy/config.yaml", path, "$(NODE_NAME)", "node1", "$(NODE_IP)", "192.0.2.2")
	var args []string
	for _, arg := range container.Args {
		args = append(args, kubelet.Replace(arg))
	}
	cfg, err := config.Parse(args)
	must(t, err)
	equal(t, "warnings", cfg.Warnings, nil)
	return cfg
}

func configFile(ds appsv1.DaemonSet) string { return ds.Spec.Template.Annotations["ipvs-proxy/config"] }

func proxyConfig(t *testing.T, ds appsv1.DaemonSet) *config.Config {
	t.Helper()
	return parsed(t, ds.Spec.Template.Spec.Containers[0], configFile(ds))
}

func TestLint(t *testing.T) {
	_, err := copyChart(t).run(t, monitoring, "lint", "--strict")
	must(t, err)
}

func TestDefaultsOfChartAndBase(t *testing.T) {
	r := copyChart(t).render(t, "")
	equal(t, "templates", slices.Sorted(maps.Keys(r)), []string{"daemonset.yaml", "rbac.yaml"})
	account := decode[corev1.ServiceAccount](t, r["rbac.yaml"][0])
	binding := decode[rbacv1.ClusterRoleBinding](t, r["rbac.yaml"][1])
	equal(t, "subjects", binding.Subjects, []rbacv1.Subject{{Kind: "ServiceAccount", Name: account.Name, Namespace: account.Namespace}})

	chart := r.daemonSet(t)
	base := decode[appsv1.DaemonSet](t, read(t, deploy+"/base/daemonset.yaml"))
	for file, ds := range map[string]appsv1.DaemonSet{configFile(chart): chart, read(t, deploy+"/base/config.yaml"): base} {
		// A selector cannot be changed, so another would break every upgrade.
		equal(t, "selector", ds.Spec.Selector.MatchLabels, map[string]string{"app.kubernetes.io/name": "ipvs-proxy"})
		equal(t, "--init-only", parsed(t, ds.Spec.Template.Spec.InitContainers[0], file).InitOnly, true)
		cfg := parsed(t, ds.Spec.Template.Spec.Containers[0], file)
		equal(t, "oomScoreAdj", cfg.OOMScoreAdj, -997)
		equal(t, "outlier detection", cfg.OutlierDetection, true)
		// This address serves /configz, and is where the proxy looks for kube-proxy.
		equal(t, "metrics address", cfg.MetricsAddress.String(), "127.0.0.1:10249")
		equal(t, "scrape address", cfg.ScrapeAddress.String(), "192.0.2.2:10249")
		equal(t, "mode", cfg.Mode, "ipvs")
		equal(t, "strictARP, for MetalLB", cfg.StrictARP, true)
		equal(t, "direct forwarding", cfg.DirectForwarding, config.DirectOff)
		equal(t, "the writable host paths", writableHostPaths(ds), map[string]string{"/proc/sys/net": "/host/proc/sys/net"})
	}
}

// writableHostPaths says where the proxy's container has each.
func writableHostPaths(ds appsv1.DaemonSet) map[string]string {
	paths := map[string]string{}
	pod := ds.Spec.Template.Spec
	for _, volume := range pod.Volumes {
		for _, mount := range pod.Containers[0].VolumeMounts {
			if volume.HostPath != nil && mount.Name == volume.Name && !mount.ReadOnly {
				paths[volume.HostPath.Path] = mount.MountPath
			}
		}
	}
	return paths
}

func TestEveryModeIsAccepted(t *testing.T) {
	c := copyChart(t)
	for _, mode := range []config.Mode{"iptables", "nftables"} {
		equal(t, "mode", proxyConfig(t, c.render(t, "config: {mode: "+string(mode)+"}").daemonSet(t)).Mode, mode)
	}
}

// The init container loads the tunnel's modules only if it is given the flag.
func TestDirectForwardingReachesBothContainers(t *testing.T) {
	c := copyChart(t)
	// "helm upgrade --reuse-values" gives a value that the old chart lacked no default.
	for value, want := range map[string]config.DirectForwarding{"ipip": config.DirectIPIP, "gue": config.DirectGUE, "null": config.DirectOff} {
		ds := c.render(t, "directForwarding: "+value).daemonSet(t)
		for _, container := range slices.Concat(ds.Spec.Template.Spec.InitContainers, ds.Spec.Template.Spec.Containers) {
			cfg := parsed(t, container, configFile(ds))
			equal(t, container.Name+"'s tunnel", cfg.DirectForwarding, want)
			equal(t, container.Name+" is given the flag", cfg.DirectForwardingGiven, true)
		}
	}
}

// Whatever a running pod reads and an upgrade changes would reach all nodes at once.
func TestConfigurationChangesOnlyThePodTemplate(t *testing.T) {
	c := copyChart(t)
	before := c.render(t, monitoring)
	after := c.render(t, monitoring+"config: {ipvs: {scheduler: lc}, conntrack: {min: 4194304}}")
	old := before.daemonSet(t)
	ds := after.daemonSet(t)
	cfg := proxyConfig(t, ds)
	equal(t, "scheduler", cfg.Scheduler, "lc")
	equal(t, "conntrack.min", cfg.Conntrack.Min, 4194304)
	equal(t, "the volume's source", ds.Spec.Template.Spec.Volumes[0].DownwardAPI.Items[0].FieldRef.FieldPath, "metadata.annotations['ipvs-proxy/config']")

	ds.Spec.Template = old.Spec.Template
	equal(t, "the rest of the DaemonSet", ds, old)
	delete(before, "daemonset.yaml")
	delete(after, "daemonset.yaml")
	equal(t, "the other objects", after, before)
}

func TestKubeadmsConfigurationCanBePasted(t *testing.T) {
	file := strings.Replace(read(t, root+"/config/testdata/kubeadm-1.34.yaml"), "/var/lib/kube-proxy/kubeconfig.conf", `""`, 1)
	ds := copyChart(t).render(t, "config:\n  "+strings.ReplaceAll(file, "\n", "\n  ")).daemonSet(t)
	proxyConfig(t, ds)
	if !strings.Contains(configFile(ds), "\nclusterCIDR: 10.244.0.0/16\n") {
		t.Errorf("clusterCIDR is lost:\n%s", configFile(ds))
	}
}

func TestValuesReachThePod(t *testing.T) {
	ds := copyChart(t).render(t, `
apiServer: {host: "[2001:db8::1]", port: 443}
image: {repository: "localhost:5000/proxy", tag: "1.10", pullPolicy: Never}
imagePullSecrets: [{name: pull}]
outlierDetection: false
metricsOnNodeAddress: false
extraArgs: [--service-metrics, --direct-forwarding=gue]
nodeSelector: {pool: "1"}
affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: virtual, operator: DoesNotExist}]}]}}}
tolerations: [{key: edge, operator: Exists}]
priorityClassName: high
podLabels: {team: net, app.kubernetes.io/name: other}
podAnnotations: {note: "a: {{ b }}", ipvs-proxy/config: other}
resources: {limits: {memory: 1Gi}}
readinessProbe: {periodSeconds: 2}
livenessProbe: {enabled: false}
updateStrategy: {rollingUpdate: {maxUnavailable: 5%, maxSurge: 0}}
minReadySeconds: 30
global: {of: the parent chart}
`).daemonSet(t)
	template := ds.Spec.Template
	pod := template.Spec
	proxy := template.Spec.Containers[0]
	for _, container := range []corev1.Container{pod.InitContainers[0], proxy} {
		equal(t, "image", container.Image, "localhost:5000/proxy:1.10")
		equal(t, "pull policy", container.ImagePullPolicy, corev1.PullNever)
		equal(t, "memory limit", *container.Resources.Limits.Memory(), resource.MustParse("1Gi"))
		equal(t, "tunnel", parsed(t, container, configFile(ds)).DirectForwarding, "gue")
	}
	cfg := proxyConfig(t, ds)
	equal(t, "outlier detection", cfg.OutlierDetection, false)
	equal(t, "scrape address", cfg.ScrapeAddress.IsValid(), false)
	equal(t, "ports", proxy.Ports, []corev1.ContainerPort{{Name: "health", ContainerPort: 10256}})
	equal(t, "API server", proxy.Env[len(proxy.Env)-2:], []corev1.EnvVar{{Name: "KUBERNETES_SERVICE_HOST", Value: "2001:db8::1"}, {Name: "KUBERNETES_SERVICE_PORT", Value: "443"}})
	equal(t, "pull secrets", pod.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "pull"}})
	equal(t, "node selector", pod.NodeSelector, map[string]string{"kubernetes.io/os": "linux", "pool": "1"})
	equal(t, "affinity", pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchExpressions[0].Key, "virtual")
	equal(t, "tolerations", pod.Tolerations, []corev1.Toleration{{Key: "edge", Operator: corev1.TolerationOpExists}})
	equal(t, "priority", pod.PriorityClassName, "high")
	equal(t, "labels", template.Labels, map[string]string{
		"app.kubernetes.io/name": "ipvs-proxy", "app.kubernetes.io/instance": "proxy", "app.kubernetes.io/managed-by": "Helm", "team": "net",
	})
	equal(t, "annotation", template.Annotations["note"], "a: {{ b }}")
	equal(t, "readiness period", proxy.ReadinessProbe.PeriodSeconds, 2)
	equal(t, "liveness probe", proxy.LivenessProbe, nil)
	equal(t, "maxUnavailable", *ds.Spec.UpdateStrategy.RollingUpdate.MaxUnavailable, intstr.FromString("5%"))
	equal(t, "minReadySeconds", ds.Spec.MinReadySeconds, 30)
}

func TestProbesFollowTheHealthAddress(t *testing.T) {
	c := copyChart(t)
	for _, address := range []string{"", "0.0.0.0", "0.0.0.0:9000", "::", "[::]:9000", "127.0.0.1", "127.0.0.1:9000", "::1", "[::1]", "[::1]:9000"} {
		t.Run(address, func(t *testing.T) {
			t.Parallel()
			ds := c.render(t, "config: {healthzBindAddress: '"+address+"'}").daemonSet(t)
			proxy := ds.Spec.Template.Spec.Containers[0]
			listens := proxyConfig(t, ds).HealthzAddress
			host := listens.Addr().String()
			if listens.Addr().IsUnspecified() {
				host = ""
			}
			equal(t, "port", proxy.Ports[0], corev1.ContainerPort{Name: "health", ContainerPort: int32(listens.Port())})
			equal(t, "readiness", *proxy.ReadinessProbe.HTTPGet, corev1.HTTPGetAction{Path: "/readyz", Port: intstr.FromString("health"), Host: host})
			equal(t, "liveness", *proxy.LivenessProbe.HTTPGet, corev1.HTTPGetAction{Path: "/livez", Port: intstr.FromString("health"), Host: host})
		})
	}
}

// operatorObject is a resource of the Prometheus Operator's.
type operatorObject[Spec any] struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta
	Spec     Spec
}

func TestMonitoringObjects(t *testing.T) {
	r := copyChart(t).render(t, monitoring)
	template := r.daemonSet(t).Spec.Template

	type relabeling struct {
		Action, TargetLabel string
		SourceLabels        []string
	}
	monitor := decode[operatorObject[struct {
		Selector            metav1.LabelSelector
		JobLabel            string
		PodMetricsEndpoints []struct {
			Port, Interval string
			Relabelings    []relabeling
		}
	}]](t, r["podmonitor.yaml"][0])
	endpoint := monitor.Spec.PodMetricsEndpoints[0]
	equal(t, "the PodMonitor's label", monitor.Metadata.Labels["release"], "stack")
	equal(t, "selector", &monitor.Spec.Selector, r.daemonSet(t).Spec.Selector)
	equal(t, "job", template.Labels[monitor.Spec.JobLabel], "ipvs-proxy")
	equal(t, "port", template.Spec.Containers[0].Ports[1], corev1.ContainerPort{Name: endpoint.Port, ContainerPort: 10249})
	equal(t, "interval", endpoint.Interval, "1m")
	equal(t, "relabeling", endpoint.Relabelings[0], relabeling{"replace", "node", []string{"__meta_kubernetes_pod_node_name"}})

	rules := decode[operatorObject[ruleFile]](t, r["prometheusrule.yaml"][0])
	equal(t, "the PrometheusRule's label", rules.Metadata.Labels["release"], "stack")
	equal(t, "rules", rules.Spec, decode[ruleFile](t, read(t, deploy+"/alerts.yaml")))

	dashboard := decode[corev1.ConfigMap](t, r["dashboard.yaml"][0])
	equal(t, "namespace", dashboard.Namespace, "grafana")
	equal(t, "the sidecar's label", dashboard.Labels["grafana_dashboard"], "1")
	equal(t, "folder", dashboard.Annotations["grafana_folder"], "Network")
	equal(t, "dashboard", dashboard.Data["ipvs-proxy.json"], read(t, deploy+"/dashboard.json"))
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	c := copyChart(t)
	for values, want := range map[string]string{
		`apiServer: {host: ""}`:                                      "apiServer.host is required",
		`apiServer: {host: "https://api.example"}`:                   "want a name or an IP address alone",
		`apiServer: {host: "192.0.2.1:6443"}`:                        "with the port in apiServer.port",
		`apiServer: {host: "[2001:db8::1]:6443"}`:                    "with the port in apiServer.port",
		`apiServer: {host: kubernetes.default.svc}`:                  "works only once a proxy runs",
		`apiServer: {port: 65536}`:                                   "port",
		`apiserver: {host: 192.0.2.1}`:                               "apiserver",
		`image: {tag: 1.10}`:                                         "tag",
		`config: {clusterCidr: 10.244.0.0/16}`:                       "clusterCidr",
		`config: {ipvs: {strictArp: true}}`:                          "strictArp",
		`config: {ipvs: {syncPeriod: 30}}`:                           "syncPeriod",
		`config: {mode: userspace}`:                                  "mode",
		`directForwarding: true`:                                     "directForwarding",
		`config: {clientConnection: {kubeconfig: /etc/conf}}`:        "the pod has no such file",
		`config: {healthzBindAddress: "0.0.0.0:0"}`:                  "the server that the probes ask",
		`extraArgs: --service-metrics`:                               "extraArgs",
		`tolerations: [{opertor: Exists}]`:                           "opertor",
		`resources: {limit: {memory: 1Gi}}`:                          "limit",
		`readinessProbe: {period: 1}`:                                "period",
		`updateStrategy: {type: Recreate}`:                           "type",
		`updateStrategy: {rollingUpdate: {maxSurge: 1}}`:             "maxSurge must be 0",
		`tolerations: [{operator: exists}]`:                          "operator",
		`tolerations: [{effect: NoRun}]`:                             "effect",
		`resources: {limits: {memory: 1GB}}`:                         "memory",
		`resources: {limits: {mem: 1Gi}}`:                            "mem",
		`updateStrategy: {rollingUpdate: {maxUnavailable: few}}`:     "maxUnavailable",
		`podLabels: {team: two words}`:                               "team",
		`nodeSelector: {"a b": c}`:                                   "a b",
		`image: {tag: "v1:2"}`:                                       "tag",
		`image: {repository: "localhost/proxy:v1"}`:                  "repository",
		`image: {digest: "sha256:abc"}`:                              "digest",
		`enabled: "no"`:                                              "enabled",
		`prometheusRule: {docsURL: example.com}`:                     "docsURL",
		`prometheusRule: {docsURL: "https://example.com/#a"}`:        "docsURL",
		`priorityClassName: High`:                                    "priorityClassName",
		`dashboard: {namespace: a.b}`:                                "namespace",
		`config: {clientConnection: {contentType: protobuf}}`:        "contentType",
		`podMonitor: {enable: true}`:                                 "enable",
		`podMonitor: {interval: soon}`:                               "interval",
		`{podMonitor: {enabled: true}, metricsOnNodeAddress: false}`: "needs metricsOnNodeAddress",
	} {
		t.Run(values, func(t *testing.T) {
			t.Parallel()
			if _, err := c.run(t, values, "template"); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error with %q", err, want)
			}
		})
	}
}
