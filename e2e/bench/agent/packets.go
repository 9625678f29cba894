package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
)

// In the guest of the step Packets, the clock gains one nanosecond for each instruction.
// A duration therefore counts the instructions of the client, the server and the kernel together.

func (t *trial) packets(ctx context.Context) error {
	// Connect to the API server first, which makes the kernel seed its random number generator.
	// Until the generator is seeded, every connection costs extra instructions.
	if err := t.api.Connect(ctx); err != nil {
		return err
	}
	var listener int
	if err := t.client.backends.Do(func() (err error) {
		listener, err = listen()
		return errors.Join(err, unix.SetNonblock(listener, true))
	}); err != nil {
		return err
	}
	service := fleet.Service(0).Addr()
	pod := netip.AddrPortFrom(t.spare(), fleet.BackendPort)
	bare, err := t.costOf(listener, pod)
	if err != nil {
		return err
	}
	if t.Contender == report.Ours {
		t.emitFor(report.Floor, report.Result{Figure: report.Straight, Samples: []float64{bare.connection}})
		t.emitFor(report.Floor, report.Result{Figure: report.LaterStraight, Samples: []float64{bare.packet}})
		t.emitFor(report.Floor, report.Result{Figure: report.MeanStraight, Samples: []float64{bare.meanConnection}})
		t.emitFor(report.Floor, report.Result{Figure: report.MeanExchange, Samples: []float64{bare.meanExchange}})
	}

	if _, err := t.proxy.launch(noAudit); err != nil {
		return err
	}
	bound := func() error {
		return shell("ip route get " + service.Addr().String() + " | grep -q ^local || nft list table kube-proxy | grep -q svc-0/")
	}
	if err := errors.Join(t.proxy.until(bound), t.proxy.settle(), t.proxy.settle(), syscall.Kill(-t.proxy.cmd.Process.Pid, syscall.SIGSTOP)); err != nil {
		return err
	}
	both := func() (via, straight pathCost, err error) {
		if straight, err = t.costOf(listener, pod); err == nil {
			via, err = t.costOf(listener, service)
		}
		return via, straight, err
	}
	via, straight, err := both()
	if err != nil {
		return err
	}
	t.record(report.ViaService, via.connection)
	t.record(report.Straight, straight.connection)
	t.record(report.LaterViaService, via.packet)
	t.record(report.LaterStraight, straight.packet)
	t.record(report.MeanViaService, via.meanConnection)
	t.record(report.MeanStraight, straight.meanConnection)
	t.record(report.MeanExchange, via.meanExchange)
	if t.Contender != report.Ours {
		return nil
	}
	if err := t.offload(ctx, func(target netip.AddrPort) (float64, float64, error) {
		cost, err := t.costOf(listener, target)
		return cost.meanConnection, cost.meanExchange, err
	}); err != nil {
		return err
	}

	for i, chain := range report.ChainCosts {
		edit := fmt.Sprintf("flush chain ip ipvs-proxy %s; delete chain ip ipvs-proxy %[1]s", chain.Chain)
		if i == len(report.ChainCosts)-1 {
			edit = fmt.Sprintf("flush chain ip ipvs-proxy %s; add rule ip ipvs-proxy %[1]s meta mark 1 masquerade", chain.Chain)
		}
		if err := shell("nft '" + edit + "'"); err != nil {
			return err
		}
		viaWithout, straightWithout, err := both()
		if err != nil {
			return err
		}
		t.record(chain.ViaService, via.connection-viaWithout.connection)
		t.record(chain.Straight, straight.connection-straightWithout.connection)
		t.record(chain.LaterViaService, via.packet-viaWithout.packet)
		t.record(chain.LaterStraight, straight.packet-straightWithout.packet)
		via = viaWithout
		straight = straightWithout
	}
	t.record(report.RestViaService, via.connection)
	t.record(report.RestStraight, straight.connection)
	return t.lookups(listener, pod)
}

// lookups measures what one failed lookup costs, in an nftables set and in an ipset.
// It adds rules that every packet passes and that match no packet.
func (t *trial) lookups(listener int, pod netip.AddrPort) error {
	const rules = 8
	for _, lookup := range []struct {
		figure     report.Figure
		chain, add string
	}{
		{report.SetLookup, "nft 'add chain ip ipvs-proxy costs { type filter hook prerouting priority 0; }'", "nft add rule ip ipvs-proxy costs ip daddr . meta l4proto . th dport @steered accept"},
		{report.IPSetLookup, "iptables -t raw -A PREROUTING", "iptables -t raw -A PREROUTING -m set --match-set KUBE-CLUSTER-IP dst,dst -j ACCEPT"},
	} {
		var costs [2]pathCost
		for i, script := range []string{lookup.chain, fmt.Sprintf("for _ in $(seq %d); do %s; done", rules, lookup.add)} {
			err := shell(script)
			if err == nil {
				costs[i], err = t.costOf(listener, pod)
			}
			if err != nil {
				return err
			}
		}
		t.record(lookup.figure, (costs[1].packet-costs[0].packet)/rules)
	}
	return nil
}
