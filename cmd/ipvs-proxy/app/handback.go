package app

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// handBack ends a roll-back. Our rules must stay until kube-proxy's are in, or
// nothing would masquerade meanwhile.
func handBack(ctx context.Context, cfg *config.Config, log *zap.Logger) error {
	node, err := openKernel(cfg)
	if err == nil {
		defer node.Close()
	}
	// A roll-out halts at such a node, so a roll-back must get past it.
	if errors.Is(err, ipvs.ErrUnavailable) || err == nil && node.lacksNFTables() {
		log.Info("Nothing to remove: without IPVS and nftables, ipvs-proxy has not run on this node")
		return nil
	} else if err != nil {
		return err
	}
	for last := ""; ; {
		reason, err := tryHandBack(ctx, cfg, node, log)
		if err != nil {
			return err
		}
		if reason == "" {
			log.Info("Removed what only ipvs-proxy made; kube-proxy has the node")
			return nil
		}
		if reason != last {
			log.Info("Waiting to hand the node back", zap.String("reason", reason))
		}
		last = reason
		if !wait.Sleep(ctx, time.Second) {
			return fmt.Errorf("nothing was removed: %s", reason)
		}
	}
}

// tryHandBack wants kube-proxy's own word. Rules in the kernel may be those that
// it left before the migration, while ipvs-proxy is only between two starts.
func tryHandBack(ctx context.Context, cfg *config.Config, node *kernel, log *zap.Logger) (reason string, err error) {
	const notWritten = "kube-proxy has not written its rules"
	release, err := host.Lock()
	if errors.Is(err, host.ErrLocked) {
		return "ipvs-proxy still runs", nil
	} else if err != nil {
		return "", err
	}
	defer release()

	mode, address := findKubeProxy(ctx, cfg.MetricsAddress)
	if mode == "" {
		return fmt.Sprintf("%s: it does not answer on %s; if its metricsBindAddress is another, give that as --metrics-bind-address",
			notWritten, cfg.MetricsAddress), nil
	}
	families, err := node.serviceFamilies()
	if err != nil {
		return "", err
	}
	if err := kubeproxy.Synced(ctx, address, families); err != nil {
		return fmt.Sprintf("%s: %v", notWritten, err), nil
	}
	if mode != "ipvs" {
		log.Info("Handing the node back, and removing IPVS's part too", zap.String("mode", mode), zap.Stringer("drainTimeout", cfg.DrainTimeout))
		return "", node.handBackToOtherMode(ctx)
	}
	if written, err := node.kubeProxyHasRules(); !written {
		return notWritten, err
	}
	return "", node.removeOwn()
}

// findKubeProxy also looks on ::1, where an IPv6 cluster's kube-proxy listens by default.
func findKubeProxy(ctx context.Context, metrics netip.AddrPort) (mode string, address netip.AddrPort) {
	for _, address := range []netip.AddrPort{metrics, netip.AddrPortFrom(netip.IPv6Loopback(), metrics.Port())} {
		if mode, err := kubeproxy.RunningMode(ctx, address); mode != "" && err == nil {
			return mode, address
		}
	}
	return "", netip.AddrPort{}
}

// lacksNFTables reports whether the kernel has no nftables at all.
func (k *kernel) lacksNFTables() bool {
	_, err := k.Rules.Leftovers()
	return err != nil && unlessAbsent(err) == nil
}

// serviceFamilies returns the IP families in which the ipsets hold a ClusterIP.
// The device does not tell: kube-proxy's nftables mode deletes it as it starts.
func (k *kernel) serviceFamilies() ([]corev1.IPFamily, error) {
	var families []corev1.IPFamily
	for _, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
		entries, err := k.entries(kubeproxy.SetID{Kind: kubeproxy.ClusterIP, IPv6: family == corev1.IPv6Protocol})
		if err != nil {
			return nil, err
		}
		if len(entries) > 0 {
			families = append(families, family)
		}
	}
	return families, nil
}

// handBackToOtherMode gives the node to kube-proxy's iptables or nftables mode,
// which adopt nothing. Without our rules, theirs take every new connection;
// those that IPVS forwards get the drain timeout to end.
func (k *kernel) handBackToOtherMode(ctx context.Context) error {
	ours, servers, err := k.ourVirtualServers()
	if err != nil {
		return err
	}
	if err := k.removeOwn(); err != nil {
		return err
	}
	// A UDP flow that began while our rules kept kube-proxy's off it, and IPVS was gone, would never be translated.
	untranslated := func(flow conntrack.Flow) bool {
		return flow.Backend == flow.Destination && ours.covers(ipvs.Key{Protocol: ipvs.UDP, Addr: flow.Destination})
	}
	for _, ipv6 := range []bool{false, true} {
		if _, err := k.Flows.Delete(ctx, conntrack.Filter{Protocol: uint8(ipvs.UDP), IPv6: ipv6}, untranslated); err != nil {
			return err
		}
	}
	if len(servers) > 0 && !wait.Sleep(ctx, k.config.DrainTimeout) {
		return fmt.Errorf("the virtual servers are left; run hand-back again: %w", ctx.Err())
	}
	return removeAll(k.config)
}
