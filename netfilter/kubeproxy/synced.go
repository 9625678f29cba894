package kubeproxy

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"

	corev1 "k8s.io/api/core/v1"
)

// maxMetricsSize is a hundred times what kube-proxy serves.
const maxMetricsSize = 8 << 20

// Synced returns nil if the kube-proxy on a metrics address has ended a sync in each of these families. Otherwise the error says what is missing.
func Synced(ctx context.Context, metrics netip.AddrPort, families []corev1.IPFamily) error {
	text, err := get(ctx, metrics, "/metrics", maxMetricsSize)
	if err != nil {
		return err
	}
	for _, family := range families {
		// Older versions have one series for both families.
		synced := regexp.MustCompile(`(?m)^kubeproxy_sync_proxy_rules_last_timestamp_seconds(\{ip_family="` + string(family) + `"\})? [1-9]`)
		if !synced.Match(text) {
			return fmt.Errorf("its metrics show no sync of %s", family)
		}
	}
	return nil
}
