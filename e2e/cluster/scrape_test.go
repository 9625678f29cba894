//go:build cluster

package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// metricsAddress returns the address that Prometheus derives from a proxy's pod.
func metricsAddress(t *testing.T, pod corev1.Pod) netip.AddrPort {
	t.Helper()
	ports := pod.Spec.Containers[0].Ports
	metrics := slices.IndexFunc(ports, func(port corev1.ContainerPort) bool { return port.Name == "metrics" })
	if metrics < 0 {
		t.Fatalf("no port is named metrics: %+v", ports)
	}
	address, err := netip.ParseAddr(pod.Status.PodIP)
	must(t, err)
	return netip.AddrPortFrom(address, uint16(ports[metrics].ContainerPort))
}

// canBeScraped asks the proxy on the real node as Prometheus would. The
// node must get the metrics and nothing else, and a host outside the cluster nothing at all.
func (l *lab) canBeScraped(t *testing.T) {
	t.Helper()
	address := metricsAddress(t, l.awaitPod(t, firstNode, ourPods, proxyImage))
	request := func(route string) string {
		return fmt.Sprintf(`exec 3<>/dev/tcp/%s/%d; printf 'GET %s HTTP/1.0\r\n\r\n' >&3; cat <&3`, address.Addr(), address.Port(), route)
	}
	answer, err := l.try("bash", "-ec", request("/metrics"))
	must(t, err)
	if !strings.HasPrefix(answer, "HTTP/1.0 403") {
		t.Errorf("a host outside the cluster got:\n%.500s", answer)
	}
	for route, want := range map[string]string{
		"/metrics": "\nipvs_proxy_build_info{",
		"/configz": "HTTP/1.0 404",
		"/flagz":   "HTTP/1.0 404",
	} {
		if answer := l.onNode(t, "bash", "-ec", request(route)); !strings.Contains(answer, want) {
			t.Errorf("%s lacks %q:\n%.500s", route, want, answer)
		}
	}
}
