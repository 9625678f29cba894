package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
)

// audit times changes while audits run back to back. It first times changes with no audit,
// for comparison, because some changes are slow even then.
func (t *trial) audit(ctx context.Context) error {
	const backToBack = 10 * time.Millisecond
	if err := t.quietWith(noAudit); err != nil {
		return err
	}
	latencies, err := t.manyChanges(ctx, 200)
	if err != nil {
		return err
	}
	t.record(report.NoAuditP99, report.Percentile(latencies, 99))

	if _, err := t.proxy.relaunch(backToBack); err != nil {
		return err
	}
	defer t.profile("audit", 12)()
	// 600 changes last longer than a round of audits, so they include the round's last and costliest audit.
	if latencies, err = t.manyChanges(ctx, 600); err != nil {
		return err
	}
	t.record(report.AuditChange, latencies...)
	t.record(report.AuditP99, report.Percentile(latencies, 99))
	return nil
}

// manyChanges makes count changes, and returns the milliseconds until each took effect.
func (t *trial) manyChanges(ctx context.Context, count int) ([]float64, error) {
	latencies := make([]float64, count)
	for i := range latencies {
		time.Sleep(30 * time.Millisecond)
		_, landed, err := t.change(ctx)
		if err != nil {
			return nil, err
		}
		latencies[i] = milliseconds(landed)
	}
	return latencies, nil
}

// idle measures the proxy's CPU use over one default syncPeriod with no changes.
func (t *trial) idle(context.Context) error {
	const period = 30 * time.Second
	if err := t.quietWith(period); err != nil {
		return err
	}
	time.Sleep(period * 2 / 3) // so that the first audit, which may take a while, falls well within the period
	defer t.profile("idle", int(period.Seconds())-1)()
	used, err := t.proxy.cpuOf(func() error { time.Sleep(period); return nil })
	if err != nil {
		return err
	}
	t.record(report.IdleCPU, 100*used.Seconds()/period.Seconds())
	if t.Contender != report.Ours {
		return nil
	}

	// A whole round of audits would take minutes at the default period. Run the round at a short period,
	// scale its CPU use to the default period, and add the CPU that the proxy uses without audits.
	const shortPeriod = 2 * time.Second
	audits := t.Services/proxier.ServersPerAudit + 1
	over := func(syncPeriod, window time.Duration) (share float64, err error) {
		if err := t.quietWith(syncPeriod); err != nil {
			return 0, err
		}
		used, err := t.proxy.cpuOf(func() error { time.Sleep(window); return nil })
		return used.Seconds() / window.Seconds(), err
	}
	window := time.Duration(audits)*shortPeriod + 5*time.Second // the round's last audit takes longer
	base, baseErr := over(noAudit, 15*time.Second)
	busy, err := over(shortPeriod, window)
	if err = errors.Join(baseErr, err); err == nil {
		t.record(report.RoundCPU, 100*(base+(busy-base)*window.Seconds()/(float64(audits)*period.Seconds())))
	}
	return err
}

// quietWith waits until a proxy with this syncPeriod has nothing to do.
func (t *trial) quietWith(period time.Duration) error {
	if t.proxy.period != period {
		if _, err := t.proxy.relaunch(period); err != nil {
			return err
		}
	}
	return t.proxy.settle()
}

// exists returns an IPVS write that changes nothing, and that fails while the real server is missing.
// Such a write is far cheaper than listing the real servers or connecting to each.
func exists(key ipvs.Key, endpoint netip.Addr) ipvs.Op {
	return ipvs.Op{Verb: ipvs.UpdateReal, Key: key, Real: netip.AddrPortFrom(endpoint, fleet.BackendPort), Weight: 1}
}

func (t *trial) untilAll(checks ...ipvs.Op) error {
	table, err := ipvs.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	return t.proxy.until(func() error {
		for ; len(checks) > 0; checks = checks[min(50, len(checks)):] {
			if err := errors.Join(table.Apply(checks[:min(50, len(checks))])...); err != nil {
				return err
			}
		}
		return nil
	})
}

// bulk runs write and then wait. It records the time of write as api, the time of both as total,
// and the proxy's CPU time as cpu.
func (t *trial) bulk(total, api, cpu report.Figure, write, wait func() error) error {
	if err := t.quietWith(noAudit); err != nil {
		return err
	}
	used, err := t.proxy.cpuOf(func() error {
		began := time.Now()
		if err := write(); err != nil {
			return err
		}
		t.record(api, time.Since(began).Seconds())
		if err := wait(); err != nil {
			return err
		}
		t.record(total, time.Since(began).Seconds())
		return nil
	})
	if err == nil {
		t.record(cpu, used.Seconds())
	}
	return err
}

func (t *trial) burst(ctx context.Context) error {
	var services []fleet.Service
	var checks []ipvs.Op
	for range min(1000, t.Services) {
		s := t.pick()
		services = append(services, s)
		checks = append(checks, exists(tcpKey(s), t.spare()))
	}
	write := func(ctx context.Context, i int) error {
		return t.api.SetEndpoints(ctx, services[i], append(services[i].Endpoints()[1:], checks[i].Real.Addr())...)
	}
	return t.bulk(report.Burst, report.BurstAPI, report.BurstCPU,
		func() error { return fleet.Each(ctx, 0, len(services), write) },
		func() error { return t.untilAll(checks...) })
}

func (t *trial) deleteAll(ctx context.Context) error {
	table, err := ipvs.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	device := ipvs.NewDevice()
	defer device.Close()
	gone := func() error {
		servers, serversErr := table.VirtualServers()
		addrs, addrsErr := device.Addresses()
		if len(servers) > 1 || len(addrs) > 1 { // the Service "kubernetes" stays
			return fmt.Errorf("%d virtual servers and %d addresses are left", len(servers), len(addrs))
		}
		return errors.Join(serversErr, addrsErr)
	}
	return t.bulk(report.DeleteAll, report.DeleteAPI, report.DeleteCPU,
		func() error { return t.api.DeleteServices(ctx) },
		func() error { return errors.Join(t.proxy.settle(), t.proxy.until(gone)) })
}

// timed returns how long f takes and the CPU that it costs the proxy, in milliseconds.
func (t *trial) timed(f func() error) (took, cpu float64, err error) {
	if err := t.proxy.settle(); err != nil {
		return 0, 0, err
	}
	used, err := t.proxy.cpuOf(func() error {
		began := time.Now()
		defer func() { took = milliseconds(time.Since(began)) }()
		return f()
	})
	return took, milliseconds(used), err
}

func (t *trial) bigService(ctx context.Context) error {
	const total, perSlice = 5000, 100
	if err := errors.Join(t.quietWith(noAudit), t.api.CreateService(ctx, fleet.Big)); err != nil {
		return err
	}
	var endpoints []netip.Addr
	var checks []ipvs.Op
	for i := range total {
		endpoints = append(endpoints, t.spare())
		checks = append(checks, exists(tcpKey(fleet.Big), endpoints[i]))
	}
	if err := fleet.Each(ctx, 0, total/perSlice, func(ctx context.Context, part int) error {
		return t.api.CreateSlice(ctx, fleet.Big, part, endpoints[part*perSlice:][:perSlice])
	}); err != nil {
		return err
	}
	if err := t.untilAll(checks...); err != nil {
		return err
	}
	first := slices.Clone(endpoints[:perSlice])
	var latencies, costs []float64
	for i := range 9 {
		first[i] = t.spare()
		took, cpu, err := t.timed(func() error {
			if err := t.api.SetEndpoints(ctx, fleet.Big, first...); err != nil {
				return err
			}
			return t.untilAll(exists(tcpKey(fleet.Big), first[i]))
		})
		if err != nil {
			return err
		}
		latencies = append(latencies, took)
		costs = append(costs, cpu)
	}
	t.record(report.BigChange, latencies...)
	t.record(report.BigCPU, costs...)
	return nil
}
