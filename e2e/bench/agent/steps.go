package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// probeHandshake is how long a probe waits for a Service that may not exist yet.
const probeHandshake = 20 * time.Millisecond

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// pick returns Services from all over the cluster, in the same order for every contender.
func (t *trial) pick() fleet.Service {
	const prime = 50_021 // above fleet.MaxServices, so a round visits every Service
	t.picks++
	return fleet.Service(t.picks * prime % t.Services)
}

func (t *trial) spare() netip.Addr {
	t.spares++
	return fleet.Spare(t.spares)
}

func (t *trial) spareEndpoints(count int) []netip.Addr {
	addrs := make([]netip.Addr, count)
	for i := range addrs {
		addrs[i] = t.spare()
	}
	return addrs
}

func tcpKey(s fleet.Service) ipvs.Key { return ipvs.Key{Addr: s.Addr(), Protocol: ipvs.TCP} }

func (t *trial) floor(context.Context) error {
	table, err := ipvs.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	device := ipvs.NewDevice()
	defer device.Close()
	if err := device.Ensure(); err != nil {
		return err
	}
	var ops []ipvs.Op
	var addrs []netip.Addr
	for s := range fleet.Service(t.Services) {
		addrs = append(addrs, s.Addr().Addr())
		ops = append(ops, ipvs.Op{Verb: ipvs.CreateVirtual, Key: tcpKey(s), Settings: ipvs.Settings{Scheduler: "rr"}})
		for _, addr := range s.Endpoints() {
			ops = append(ops, ipvs.Op{Verb: ipvs.CreateReal, Key: tcpKey(s), Real: netip.AddrPortFrom(addr, fleet.BackendPort), Weight: 1})
		}
	}
	began := time.Now()
	applied := table.Apply(ops)
	bound := device.Bind(addrs)
	took := time.Since(began)
	for _, err := range append(applied, bound...) {
		if err != nil {
			return err
		}
	}
	t.record(report.ColdStart, took.Seconds())
	return nil
}

func (t *trial) coldStart(ctx context.Context) error {
	return t.timeStart(ctx, report.ColdStart, report.ColdQuiet)
}

func (t *trial) firstBoot(ctx context.Context) error {
	return t.timeStart(ctx, report.FirstBoot, report.Figure{})
}

// timeStart starts the proxy. It records the time until a pod's connections are answered as the figure answered.
// Unless quiet is the zero Figure, it also records the time until the proxy has no more to do.
func (t *trial) timeStart(ctx context.Context, answered, quiet report.Figure) error {
	if err := t.api.Connect(ctx); err != nil {
		return err
	}
	sample := []fleet.Service{fleet.Service(t.Services - 1), 0}
	for range 38 {
		sample = append(sample, t.pick())
	}
	began, err := t.proxy.launch(noAudit)
	if err != nil {
		return err
	}
	defer t.profile(string(t.Steps[0]), 2+t.Services/1500)()
	if err := t.client.Do(func() error {
		return t.proxy.until(func() error {
			for ; len(sample) > 0; sample = sample[1:] {
				if _, err := ask(sample[0].Addr(), probeHandshake); err != nil {
					return fmt.Errorf("%s: %w", sample[0].Name(), err)
				}
			}
			return nil
		})
	}); err != nil {
		return err
	}
	t.record(answered, time.Since(began).Seconds())
	if quiet == (report.Figure{}) && len(t.Steps) == 1 {
		return nil // kube-proxy's IPVS mode stays busy for minutes, and no step waits for that
	}
	if err = t.proxy.settle(); err == nil && quiet != (report.Figure{}) {
		t.record(quiet, (time.Since(began) - t.proxy.quietWindow()).Seconds())
	}
	return err
}

// restartWrites counts the kernel writes of a restart. It must run before any change, while no real server is draining.
func (t *trial) restartWrites(context.Context) error {
	writes, err := t.proxy.relaunch(noAudit)
	if err != nil {
		return err
	}
	t.record(report.RestartWrites, float64(writes))
	return t.proxy.settle()
}

func (t *trial) rate(context.Context) error {
	var rates []float64
	if err := t.client.Do(func() error {
		for range 1 + 5 {
			count := 0
			began := time.Now()
			for ; time.Since(began) < 500*time.Millisecond; count++ {
				if _, err := ask(fleet.Service(count%50*t.Services/50).Addr(), 3*time.Second); err != nil {
					return err
				}
			}
			rates = append(rates, float64(count)/time.Since(began).Seconds())
		}
		return nil
	}); err != nil {
		return err
	}
	t.record(report.Rate, rates[1:]...) // the first round warms up
	return nil
}

// change replaces all endpoints of a Service with one new endpoint. It returns the time of the API write,
// and the time from the start of that write to the first connection that the new endpoint answers.
func (t *trial) change(ctx context.Context) (write, landed time.Duration, err error) {
	s := t.pick()
	endpoint := t.spare()
	began := time.Now()
	if err := t.api.SetEndpoints(ctx, s, endpoint); err != nil {
		return 0, 0, err
	}
	write = time.Since(began)
	err = t.client.Do(func() error {
		return t.proxy.until(func() error {
			got, err := ask(s.Addr(), probeHandshake)
			landed = time.Since(began)
			if err == nil && got != endpoint {
				return errors.New("an old endpoint still answers")
			}
			return err
		})
	})
	return write, landed, err
}

func (t *trial) changes(ctx context.Context) error {
	if err := t.api.Connect(ctx); err != nil {
		return err
	}
	defer t.profile("changes", 4)()
	var writes, latencies []float64
	used, err := t.proxy.cpuOf(func() error {
		for range t.Changes {
			write, landed, err := t.change(ctx)
			writes = append(writes, milliseconds(write))
			latencies = append(latencies, milliseconds(landed))
			if err = cmp.Or(err, t.proxy.settle()); err != nil {
				return err
			}
		}
		// The old real servers are removed a moment later, and that is part of the cost.
		time.Sleep(2 * time.Second)
		return nil
	})
	if err != nil {
		return err
	}
	t.record(report.Change, latencies...)
	t.record(report.APIWrite, writes...)
	t.record(report.ChangeCPU, milliseconds(used)/float64(t.Changes))
	return nil
}

func (t *trial) restart(ctx context.Context) error {
	began, err := t.proxy.launch(noAudit)
	if err != nil {
		return err
	}
	defer t.profile("restart", 1+t.Services/3000)()
	if _, _, err := t.change(ctx); err != nil {
		return err
	}
	t.record(report.Restart, time.Since(began).Seconds())
	return t.proxy.settle()
}

func (t *trial) memory(context.Context) error {
	if err := t.proxy.notePeak(); err != nil {
		return err
	}
	t.record(report.Memory, float64(t.proxy.peakKiB)/1024)
	t.profile("heap", 0)()
	return nil
}
