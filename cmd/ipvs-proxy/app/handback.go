package app

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// handBack is the command that ends a roll-back to kube-proxy. It waits until kube-proxy has written its rules,
// and only then removes ours. With neither set of rules, nothing would masquerade.
func handBack(ctx context.Context, cfg *config.Config, log *zap.Logger) error {
	kernel, err := node.Open(cfg)
	if err == nil {
		defer kernel.Close()
	}
	// A roll-out of ipvs-proxy halts at a node without IPVS or nftables. The roll-back must not halt there too.
	if errors.Is(err, ipvs.ErrUnavailable) || err == nil && kernel.LacksNFTables() {
		log.Info("Nothing to remove: this node lacks IPVS or nftables, so ipvs-proxy cannot have run here")
		return nil
	} else if err != nil {
		return err
	}
	var lastReason string
	err = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		reason, err := tryHandBack(ctx, cfg, kernel, log)
		if err == nil && reason != "" && reason != lastReason {
			log.Info("Waiting to hand the node back", zap.String("reason", reason))
		}
		lastReason = reason
		return reason == "", err
	})
	if lastReason != "" && errors.Is(err, ctx.Err()) {
		return fmt.Errorf("nothing was removed: %s", lastReason)
	}
	if err == nil {
		log.Info("Removed what only ipvs-proxy made; kube-proxy now serves this node")
	}
	return err
}

// tryHandBack removes our objects from the kernel if ipvs-proxy has stopped and kube-proxy is ready. Otherwise it returns
// the reason to wait. The objects that kube-proxy's IPVS mode uses too stay if kube-proxy runs in that mode.
//
// kube-proxy itself must report that it has synced. Its rules in the kernel prove nothing: they may date from
// before the migration, while ipvs-proxy is only restarting.
func tryHandBack(ctx context.Context, cfg *config.Config, kernel *node.Kernel, log *zap.Logger) (reason string, err error) {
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
		return fmt.Sprintf("%s: it does not answer on %s; if kube-proxy has a different metricsBindAddress, pass that address as --metrics-bind-address",
			notWritten, cfg.MetricsAddress), nil
	}
	families, err := kernel.ServiceFamilies()
	if err != nil {
		return "", err
	}
	if err := kubeproxy.Synced(ctx, address, families); err != nil {
		return fmt.Sprintf("%s: %v", notWritten, err), nil
	}
	if mode != "ipvs" {
		log.Info("Handing the node back; kube-proxy does not use IPVS, so the virtual servers are removed too", zap.String("mode", mode), zap.Stringer("drainTimeout", cfg.DrainTimeout))
		return "", kernel.HandBackToOtherMode(ctx)
	}
	if written, err := kernel.KubeProxyHasRules(); !written {
		return notWritten, err
	}
	return "", kernel.HandBackToIPVSMode(ctx)
}

// findKubeProxy returns the mode and metrics address of the kube-proxy that runs here, or an empty mode. Besides
// the given address it tries ::1, where kube-proxy listens by default in an IPv6 cluster.
func findKubeProxy(ctx context.Context, metrics netip.AddrPort) (mode string, address netip.AddrPort) {
	for _, address := range []netip.AddrPort{metrics, netip.AddrPortFrom(netip.IPv6Loopback(), metrics.Port())} {
		if mode, err := kubeproxy.RunningMode(ctx, address); mode != "" && err == nil {
			return mode, address
		}
	}
	return "", netip.AddrPort{}
}
