package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/job"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
)

// nodesPatience limits the wait for the host to create the Nodes, and the wait for the proxy to probe them all.
const nodesPatience = 6 * time.Minute

// segmentsReceived finds InSegs, the tenth number of TCP in /proc/net/snmp.
var segmentsReceived = regexp.MustCompile(`(?m)^Tcp:(?: -?\d+){9} (\d+)`)

// replaceWorkers deletes the Services and Nodes of earlier steps, and creates these Nodes. The namespace of the endpoints answers for every worker.
func (t *trial) replaceWorkers(ctx context.Context, workers ...fleet.Worker) error {
	err := errors.Join(
		t.api.DeleteExtras(ctx),
		t.client.backends.Do(func() error {
			return ip("route flush table local type blackhole\nroute replace local " + fleet.WorkerCIDR + " dev lo")
		}),
	)
	for _, worker := range workers {
		err = errors.Join(err, t.api.CreateWorker(ctx, worker))
	}
	return err
}

// nodes measures the CPU and the memory of a new proxy with outlier detection, first without and then beside
// many Nodes. The host creates those Nodes, and posts their statuses until the job ends.
func (t *trial) nodes(ctx context.Context) error {
	if err := errors.Join(
		t.replaceWorkers(ctx), t.api.CreateService(ctx, fleet.Outlier), t.api.CreateSlice(ctx, fleet.Outlier, 0, t.spareEndpoints(3)), t.proxy.settle(),
	); err != nil {
		return err
	}
	if _, err := t.proxy.relaunch(restWindow); err != nil {
		return err
	}
	if err := t.proxy.settle(); err != nil {
		return err
	}
	time.Sleep(restPause)
	if err := t.recordUse(report.NoNodesCPU, report.NoNodesMemory, report.NoNodesPeak); err != nil {
		return err
	}

	t.proxy.kill()
	tellHost(job.Message{CreateNodes: true})
	for began := time.Now(); ; time.Sleep(500 * time.Millisecond) {
		err := t.api.FindWorker(ctx, fleet.LastWorker)
		if err == nil {
			break
		}
		if time.Since(began) > nodesPatience {
			return err
		}
	}
	before, err := t.probesReceived()
	if err != nil {
		return err
	}
	if _, err := t.proxy.relaunch(restWindow); err != nil {
		return err
	}
	// The first probe of a worker shows that the proxy has listed the Nodes.
	if err := t.proxy.poll(func(time.Duration) time.Duration { return 200 * time.Millisecond }, func() error {
		received, err := t.probesReceived()
		if err == nil && received == before {
			return errors.New("the proxy has probed no Node")
		}
		return err
	}); err != nil {
		return err
	}
	time.Sleep(2 * time.Second) // leaves the garbage collection after the list out of the window
	defer t.profile("nodes", int(restWindow.Seconds())-1)()
	return t.recordUse(report.NodesStartCPU, report.NodesMemory, report.NodesPeak)
}

// nodesAtRest follows nodes. The proxy probes each Node until its first answer, which takes minutes. nodesAtRest measures the CPU after that.
func (t *trial) nodesAtRest(context.Context) error {
	last := -1
	for began := time.Now(); ; time.Sleep(2 * time.Second) {
		received, err := t.probesReceived()
		if err != nil {
			return err
		}
		if received == last {
			break
		}
		if time.Since(began) > nodesPatience {
			return fmt.Errorf("the proxy still probes Nodes after %v", nodesPatience)
		}
		last = received
	}
	percent, err := t.proxy.cpuPercent(restWindow)
	if err == nil {
		t.record(report.NodesCPU, percent)
	}
	return err
}

// probesReceived counts the TCP segments that the workers and the endpoints have received. While no client connects, only probes add to the count.
func (t *trial) probesReceived() (count int, err error) {
	err = t.client.backends.Do(func() (err error) {
		count, err = readNumber("/proc/thread-self/net/snmp", segmentsReceived)
		return err
	})
	return count, err
}

// recordUse records the proxy's CPU over restWindow, its resident memory after that, and the peak of its current process.
func (t *trial) recordUse(cpu, resident, peak report.Figure) error {
	percent, err := t.proxy.cpuPercent(restWindow)
	if err != nil {
		return err
	}
	residentKiB, residentErr := t.proxy.status(currentRSS)
	peakKiB, peakErr := t.proxy.status(peakRSS)
	if err := errors.Join(residentErr, peakErr); err != nil {
		return err
	}
	t.record(cpu, percent)
	t.record(resident, float64(residentKiB)/1024)
	t.record(peak, float64(peakKiB)/1024)
	return nil
}
