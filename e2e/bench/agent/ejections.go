package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

const (
	// loadPause gives 20 new connections a second.
	loadPause = time.Second / 20
	// ejectionPoll is the pause between two readings of IPVS. The times of ejections are rounded up by it.
	ejectionPoll     = 100 * time.Millisecond
	ejectionPatience = time.Minute
	// firstProbes is the time that the proxy gets to find that a few new Nodes answer.
	firstProbes = 3 * time.Second
)

// liveWorkers and dyingWorker are the Nodes that hold the endpoints.
var liveWorkers = [...]fleet.Worker{1, 2}

const dyingWorker fleet.Worker = 0

// manyDead silences every fourth of a Service's 200 endpoints. For each of these, it times
// how long the ejection takes from the first connection that IPVS sends there.
func (t *trial) manyDead(ctx context.Context) error {
	const perWorker, firstPod = 100, 101 // deadNode uses the pods before firstPod
	if err := errors.Join(t.replaceWorkers(ctx, liveWorkers[:]...), t.api.CreateService(ctx, fleet.Outlier)); err != nil {
		return err
	}
	var dead []netip.Addr
	for part, worker := range liveWorkers {
		var endpoints []netip.Addr
		for i := range perWorker {
			endpoints = append(endpoints, worker.Pod(firstPod+i))
			if i%4 == 0 {
				dead = append(dead, endpoints[i])
			}
		}
		if err := t.api.CreateSlice(ctx, fleet.Outlier, part, endpoints); err != nil {
			return err
		}
	}
	table, err := ipvs.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	if err := t.proxy.until(func() error {
		servers, err := table.RealServers(tcpKey(fleet.Outlier))
		if err == nil && len(servers) < len(liveWorkers)*perWorker {
			return fmt.Errorf("the Service has only %d real servers", len(servers))
		}
		return err
	}); err != nil {
		return err
	}
	time.Sleep(firstProbes)
	if err := t.proxy.settle(); err != nil {
		return err
	}
	for _, addr := range dead {
		if err := t.client.backends.Do(func() error { return blackhole(addr) }); err != nil {
			return err
		}
	}

	var longest time.Duration
	began := time.Now()
	load := t.startLoad([]fleet.Service{fleet.Outlier})
	used, err := t.proxy.cpuDuring(func() (err error) {
		longest, err = longestEjection(table, tcpKey(fleet.Outlier), dead)
		return err
	})
	took := time.Since(began)
	load.stop()
	if err != nil {
		return err
	}
	t.record(report.ManyDeadLongest, longest.Seconds())
	t.record(report.ManyDeadAll, took.Seconds())
	t.record(report.ManyDeadCPU, used.Seconds())
	return nil
}

// longestEjection waits until all the dead endpoints are ejected. It returns the longest time from an endpoint's
// first connection to its ejection. The endpoints must have had no connection before the call.
func longestEjection(table *ipvs.Client, key ipvs.Key, dead []netip.Addr) (longest time.Duration, err error) {
	began := time.Now()
	// unusedAt has the endpoints that are not ejected yet, and the last time at which each had no connection.
	unusedAt := map[netip.Addr]time.Time{}
	for _, addr := range dead {
		unusedAt[addr] = began
	}
	used := map[netip.Addr]bool{}
	for ; len(unusedAt) > 0; time.Sleep(ejectionPoll) {
		asked := time.Now()
		if asked.Sub(began) > ejectionPatience {
			return 0, fmt.Errorf("%d of %d dead endpoints are not ejected after %v", len(unusedAt), len(dead), ejectionPatience)
		}
		servers, err := table.RealServers(key)
		if err != nil {
			return 0, err
		}
		for addr, since := range unusedAt {
			server, inService := serving(servers, addr)
			used[addr] = used[addr] || server.Active+server.Inactive > 0
			switch {
			case !inService:
				longest = max(longest, time.Since(since))
				delete(unusedAt, addr)
			case !used[addr]:
				unusedAt[addr] = asked
			}
		}
	}
	return longest, nil
}

// serving returns an endpoint's real server, and whether IPVS gives it new connections.
func serving(servers []ipvs.RealServer, endpoint netip.Addr) (ipvs.RealServer, bool) {
	i := slices.IndexFunc(servers, func(server ipvs.RealServer) bool { return server.Addr.Addr() == endpoint })
	if i < 0 {
		return ipvs.RealServer{}, false
	}
	return servers[i], servers[i].Weight > 0
}

// deadNode silences a node that has one of the three pods of each of 100 Services. It times the ejection of all
// those pods, counts the connections that fail, and measures what it then costs to probe the pods.
func (t *trial) deadNode(ctx context.Context) error {
	const shortestLoad, probingWindow = 5 * time.Second, 8 * time.Second
	services, err := t.spreadServices(ctx)
	if err != nil {
		return err
	}
	if err := t.client.backends.Do(func() error {
		return ip(fmt.Sprintf("route add blackhole %s table local\nroute add blackhole %s table local", dyingWorker.PodCIDR(), dyingWorker.Addr()))
	}); err != nil {
		return err
	}
	died := time.Now()
	load := t.startLoad(services)
	ejects := !t.Contender.IsKubeProxy()
	if ejects {
		err = awaitNodeEjected(services)
	}
	ejected := time.Now()
	time.Sleep(shortestLoad - time.Since(died))
	opened, failed := load.stop()
	t.record(report.DeadNodeOpened, float64(opened))
	t.record(report.DeadNodeFailed, float64(failed))
	if err != nil || !ejects {
		return err
	}
	t.record(report.DeadNodeAll, ejected.Sub(died).Seconds())
	percent, err := t.proxy.cpuPercent(probingWindow)
	if err == nil {
		t.record(report.DeadNodeCPU, percent)
	}
	return err
}

// spreadServices creates Services that have one pod on each worker, and waits until they all answer.
// The Service at index i has the pods i+1.
func (t *trial) spreadServices(ctx context.Context) ([]fleet.Service, error) {
	workers := append(liveWorkers[:], dyingWorker)
	if err := t.replaceWorkers(ctx, workers...); err != nil {
		return nil, err
	}
	services := make([]fleet.Service, fleet.SpreadServices)
	if err := fleet.Each(ctx, 0, len(services), func(ctx context.Context, i int) error {
		services[i] = fleet.FirstSpread + fleet.Service(i)
		var pods []netip.Addr
		for _, worker := range workers {
			pods = append(pods, worker.Pod(i+1))
		}
		return errors.Join(t.api.CreateService(ctx, services[i]), t.api.CreateSlice(ctx, services[i], 0, pods))
	}); err != nil {
		return nil, err
	}
	time.Sleep(firstProbes)
	for i, s := range services {
		// Round robin starts at the same worker in every Service. Different numbers of connections undo that.
		for range 1 + i%len(workers) {
			if err := t.awaitAnswerFrom(s.Addr(), []netip.Addr{workers[0].Pod(i + 1), workers[1].Pod(i + 1), workers[2].Pod(i + 1)}); err != nil {
				return nil, err
			}
		}
	}
	return services, t.proxy.settle()
}

// awaitNodeEjected waits until each of spreadServices' Services has ejected its pod on dyingWorker.
func awaitNodeEjected(services []fleet.Service) error {
	table, err := ipvs.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	began := time.Now()
	for i, s := range services {
		for {
			servers, err := table.RealServers(tcpKey(s))
			if err != nil {
				return err
			}
			if _, inService := serving(servers, dyingWorker.Pod(i+1)); !inService {
				break
			}
			if time.Since(began) > ejectionPatience {
				return fmt.Errorf("%s still uses its pod on the dead node after %v", s.Name(), ejectionPatience)
			}
			time.Sleep(ejectionPoll)
		}
	}
	return nil
}

// A load opens connections to Services in turn, one in every loadPause.
type load struct {
	stopped        chan struct{}
	running        sync.WaitGroup
	opened, failed atomic.Int64
}

func (t *trial) startLoad(services []fleet.Service) *load {
	l := &load{stopped: make(chan struct{})}
	l.running.Go(func() {
		ticker := time.NewTicker(loadPause)
		defer ticker.Stop()
		for {
			select {
			case <-l.stopped:
				return
			case <-ticker.C:
			}
			target := services[int(l.opened.Add(1))%len(services)].Addr()
			l.running.Go(func() {
				if err := t.client.Do(func() error { _, err := ask(target, connectTimeout); return err }); err != nil {
					l.failed.Add(1)
				}
			})
		}
	})
	return l
}

// stop opens no more connections, and waits for the outcome of those that are open.
func (l *load) stop() (opened, failed int64) {
	close(l.stopped)
	l.running.Wait()
	return l.opened.Load(), l.failed.Load()
}
