package manifests

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// The patched pods must have what podmonitor.yaml and scrape-config.yaml look for in the pods of the base.
func TestKubeadmPatchCanBeScrapedLikeTheBase(t *testing.T) {
	patch := decode[appsv1.DaemonSet](t, read(t, deploy+"/kubeadm-patch.yaml")).Spec.Template
	base := decode[appsv1.DaemonSet](t, read(t, deploy+"/base/daemonset.yaml")).Spec.Template
	equal(t, "labels", patch.Labels, base.Labels)
	proxy := patch.Spec.Containers[0]
	equal(t, "ports", proxy.Ports, base.Spec.Containers[0].Ports[1:])
	equal(t, "NODE_IP", proxy.Env, []corev1.EnvVar{base.Spec.Containers[0].Env[1]})

	proxy.Args = append(proxy.Args, "--config=/etc/ipvs-proxy/config.yaml")
	cfg := parsed(t, proxy, read(t, root+"/config/testdata/kubeadm-1.34.yaml"))
	equal(t, "scrape address", cfg.ScrapeAddress.String(), "192.0.2.2:10249")
	equal(t, "the address that answers anyone", cfg.MetricsAddress.String(), "127.0.0.1:10249")
}
