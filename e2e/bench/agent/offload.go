package main

import (
	"context"
	"errors"
	"net/netip"
	"syscall"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
)

// offload measures a Service with the annotation offload, as a part of the step Packets. meanCost returns the mean instructions of a
// short connection to a target, and of an exchange in a long flow.
//
// The proxy is stopped before and after the call. The annotation adds rules for all packets, so the Service is deleted again.
func (t *trial) offload(ctx context.Context, meanCost func(netip.AddrPort) (connection, exchange float64, err error)) error {
	const hasTable = "nft list table inet ipvs-proxy-offload"
	err := t.resumeProxyFor(hasTable+" && ip route get "+fleet.Offloaded.Addr().Addr().String()+" | grep -q ^local", func() error {
		return errors.Join(t.api.CreateService(ctx, fleet.Offloaded), t.api.CreateSlice(ctx, fleet.Offloaded, 0, t.spareEndpoints(5)))
	})
	if err != nil {
		return err
	}
	connection, exchange, err := meanCost(fleet.Offloaded.Addr())
	if err != nil {
		return err
	}
	t.record(report.OffloadShortConnection, connection)
	t.record(report.OffloadedExchange, exchange)
	return t.resumeProxyFor("! "+hasTable, func() error { return t.api.DeleteExtras(ctx) })
}

// resumeProxyFor lets the stopped proxy run until it has applied a change, which the shell command applied tests. It then stops the proxy again.
func (t *trial) resumeProxyFor(applied string, change func() error) error {
	group := -t.proxy.cmd.Process.Pid
	if err := errors.Join(syscall.Kill(group, syscall.SIGCONT), change()); err != nil {
		return err
	}
	return errors.Join(t.proxy.until(func() error { return shell(applied) }), t.proxy.settle(), syscall.Kill(group, syscall.SIGSTOP))
}
