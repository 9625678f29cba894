package app

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// acquire waits until no other proxy runs, takes the lock, and announces this
// process as the proxy. It calls waiting with each new reason to wait. If ctx
// ends first, it returns ctx's error.
func acquire(ctx context.Context, metrics netip.AddrPort, waiting func(reason string)) (release func(), err error) {
	for last := ""; ; {
		unlock, err := host.Lock()
		reason := host.ErrLocked.Error()
		if err == nil {
			mode, err := kubeproxy.RunningMode(ctx, metrics)
			if mode == "" && err == nil {
				withdraw := host.Announce()
				return func() { withdraw(); unlock() }, nil
			}
			unlock()
			if err != nil {
				return nil, err
			}
			reason = fmt.Sprintf("kube-proxy runs on this node, in %s mode: it answers on %s", mode, metrics)
		} else if !errors.Is(err, host.ErrLocked) {
			return nil, err
		}
		if reason != last {
			waiting(reason)
		}
		last = reason
		if !wait.Sleep(ctx, 500*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}
