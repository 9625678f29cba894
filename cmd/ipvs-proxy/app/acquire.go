package app

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// acquire waits until neither another ipvs-proxy nor kube-proxy runs, and takes the lock that allows one proxy on a node. It
// then announces this process, so that other commands can find the proxy's flags. It calls waiting with each new reason to
// wait. If ctx ends first, it returns ctx's error.
func acquire(ctx context.Context, metrics netip.AddrPort, waiting func(reason string)) (release func(), err error) {
	var lastReason string
	err = wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(ctx context.Context) (done bool, err error) {
		var reason string
		release, reason, err = tryAcquire(ctx, metrics)
		if reason != "" && reason != lastReason {
			waiting(reason)
		}
		lastReason = reason
		return release != nil, err
	})
	return release, err
}

// tryAcquire is one try of acquire. While another proxy runs, it returns the reason to wait and no release function.
func tryAcquire(ctx context.Context, metrics netip.AddrPort) (release func(), reason string, err error) {
	unlock, err := host.Lock()
	if errors.Is(err, host.ErrLocked) {
		return nil, host.ErrLocked.Error(), nil
	} else if err != nil {
		return nil, "", err
	}
	mode, err := kubeproxy.RunningMode(ctx, metrics)
	if err != nil {
		unlock()
		return nil, "", err
	}
	if mode != "" {
		unlock()
		return nil, fmt.Sprintf("kube-proxy runs on this node, in %s mode: it answers on %s", mode, metrics), nil
	}
	withdraw := host.Announce()
	return func() { withdraw(); unlock() }, "", nil
}
