package kubeproxy

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestKubeProxySynced(t *testing.T) {
	const (
		last   = "kubeproxy_sync_proxy_rules_last_timestamp_seconds"
		queued = "kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds"
		v4, v6 = `{ip_family="IPv4"}`, `{ip_family="IPv6"}`
		now    = " 1.7e+09\n"
	)
	for _, c := range []struct{ name, metrics, lacks string }{
		{"both families", last + v4 + now + last + v6 + now, ""},
		{"one series for both", last + now, ""},
		{"only IPv4", last + v4 + now + queued + v6 + now, "IPv6"},
		{"never", last + " 0\n" + queued + now, "IPv4"},
		{"no metrics", "404 page not found\n", "IPv4"},
	} {
		t.Run(c.name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, c.metrics) }))
			defer server.Close()
			err := Synced(t.Context(), netip.MustParseAddrPort(server.Listener.Addr().String()),
				[]corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol})
			if (err == nil) != (c.lacks == "") || err != nil && !strings.Contains(err.Error(), c.lacks) {
				t.Errorf("got %v, want it to lack %q", err, c.lacks)
			}
		})
	}
}
