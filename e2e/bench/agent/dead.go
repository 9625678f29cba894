package main

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
)

const (
	connectionsPerSecond = 50
	connectTimeout       = 5 * time.Second
	// A connection that takes at least this long has had to retransmit its SYN.
	retransmitted = 950 * time.Millisecond
)

// deadEndpoint drops all packets to one of three endpoints, which stays Ready, and times how long
// new connections still go there. The first, long round also counts the connections that fail.
func (t *trial) deadEndpoint(ctx context.Context) error {
	if err := errors.Join(t.api.Connect(ctx), t.api.CreateService(ctx, fleet.Outlier)); err != nil {
		return err
	}
	rounds := []time.Duration{40 * time.Second, 4 * time.Second, 4 * time.Second, 4 * time.Second, 4 * time.Second}
	if t.Contender.IsKubeProxy() {
		rounds = rounds[:1]
	}
	var ejections []float64
	for i, length := range rounds {
		endpoints := t.spareEndpoints(3)
		var err error
		if i == 0 {
			err = t.api.CreateSlice(ctx, fleet.Outlier, 0, endpoints)
		} else {
			err = t.api.SetEndpoints(ctx, fleet.Outlier, endpoints...)
		}
		if err := errors.Join(err, t.awaitAnswerFrom(fleet.Outlier.Addr(), endpoints), t.proxy.settle()); err != nil {
			return err
		}
		lastLate, failed, err := t.connectWhileSilent(endpoints[0], length)
		if err != nil {
			return err
		}
		ejections = append(ejections, lastLate.Seconds())
		if i == 0 {
			t.record(report.DeadFailures, 100*float64(failed)/(length.Seconds()*connectionsPerSecond))
		}
	}
	t.record(report.Ejection, ejections...)
	return nil
}

func (t *trial) awaitAnswerFrom(target netip.AddrPort, endpoints []netip.Addr) error {
	return t.client.Do(func() error {
		return t.proxy.until(func() error {
			got, err := ask(target, probeHandshake)
			if err == nil && !slices.Contains(endpoints, got) {
				return errors.New("an old endpoint still answers")
			}
			return err
		})
	})
}

// connectWhileSilent opens connections at a steady rate, and after one second silences the endpoint.
// lastLate is the time from the silence to the start of the last connection that was slow or failed.
// The load starts first, because the proxy detects the silence of a busy endpoint a little later than that of an idle endpoint.
func (t *trial) connectWhileSilent(endpoint netip.Addr, length time.Duration) (lastLate time.Duration, failed int, err error) {
	var mu sync.Mutex
	var connections sync.WaitGroup
	var began time.Time
	ticker := time.NewTicker(time.Second / connectionsPerSecond)
	defer ticker.Stop()
	for i := -connectionsPerSecond; i < int(length.Seconds())*connectionsPerSecond; i++ {
		<-ticker.C
		if i == 0 {
			err = t.client.backends.Do(func() error { return blackhole(endpoint) })
			began = time.Now()
		}
		silentFor := time.Since(began)
		connections.Go(func() {
			started := time.Now()
			err := t.client.Do(func() error { _, err := ask(fleet.Outlier.Addr(), connectTimeout); return err })
			mu.Lock()
			defer mu.Unlock()
			if i >= 0 && time.Since(started) >= retransmitted {
				lastLate = max(lastLate, silentFor)
			}
			if i >= 0 && err != nil {
				failed++
			}
		})
	}
	connections.Wait()
	if err == nil && lastLate == 0 {
		err = errors.New("no connection went to the silent endpoint")
	}
	return lastLate, failed, err
}

func blackhole(addr netip.Addr) error {
	return netlink.RouteAdd(&netlink.Route{Dst: netlink.NewIPNet(addr.AsSlice()), Type: unix.RTN_BLACKHOLE, Table: unix.RT_TABLE_LOCAL})
}
