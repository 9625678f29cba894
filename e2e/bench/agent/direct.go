package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/process"
)

// directTrial measures a Service whose clients enter through the first node. That node has no endpoint of the Service.
type directTrial struct {
	*trial
	*edge
	endpoints []netip.Addr
	unused    []netip.Addr
}

func (t *trial) direct(ctx context.Context) (err error) {
	d := &directTrial{trial: t}
	if d.edge, err = buildEdge(t.Job); err != nil {
		return err
	}
	defer func() {
		for _, proxy := range d.proxies {
			proxy.Kill()
		}
	}()
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(100) {
		d.unused = append(d.unused, fleet.EdgeNode(2+i%2).Pod(10+i))
	}
	d.endpoints = slices.Clone(d.unused[:8])
	d.unused = d.unused[8:]
	if err := errors.Join(t.api.CreateService(ctx, fleet.Direct), t.api.CreateSlice(ctx, fleet.Direct, 0, d.endpoints), d.start(1), d.start(2), d.start(3)); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{d.awaitNewest, d.download, d.rollUnderLoad, d.changeInDifferentOrders, d.loseFirstNode} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// awaitNewest waits until every node sends connections to the newest endpoint.
func (d *directTrial) awaitNewest(context.Context) error {
	for n := fleet.EdgeNode(fleet.EdgeNodes); n >= 1; n-- {
		if err := d.comeInBy(n); err != nil {
			return err
		}
		for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
			conn, endpoint, err := d.open(time.Second)
			if err == nil && conn.Close() == nil && endpoint == d.endpoints[len(d.endpoints)-1] {
				break
			} else if time.Now().After(deadline) {
				return errors.Join(err, fmt.Errorf("%s has not caught up: %s", n.Name(), process.Tail(d.proxies[n].Output(), 5)))
			}
		}
	}
	return nil
}

func (d *directTrial) download(context.Context) error {
	bytes := func() (uint64, error) {
		cable, err := netlink.LinkByName(fleet.EdgeNode(1).Name())
		if err != nil {
			return 0, err
		}
		return cable.Attrs().Statistics.TxBytes, nil // what this end of the veth pair sends, the node receives
	}
	conn, _, err := d.open(connectTimeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	before, beforeErr := bytes()
	_, writeErr := conn.Write([]byte{askDownload})
	_ = conn.SetDeadline(time.Now().Add(5 * time.Minute)) // fails only once closed
	_, readErr := io.CopyN(io.Discard, conn, downloadBytes)
	after, afterErr := bytes()
	if err := errors.Join(beforeErr, writeErr, readErr, afterErr); err != nil {
		return err
	}
	d.record(report.FirstNodeBytes, float64(after-before)/(1<<20))
	return nil
}

// replaceOldest makes two changes: it adds a new endpoint, and then removes the oldest endpoint.
func (d *directTrial) replaceOldest(ctx context.Context) error {
	const pause = 700 * time.Millisecond
	d.endpoints = append(d.endpoints, d.unused[0])
	d.unused = d.unused[1:]
	err := d.api.SetEndpoints(ctx, fleet.Direct, d.endpoints...)
	time.Sleep(pause)
	d.endpoints = d.endpoints[1:]
	defer time.Sleep(pause)
	return errors.Join(err, d.api.SetEndpoints(ctx, fleet.Direct, d.endpoints...))
}

// rollUnderLoad replaces every endpoint, and counts the connections that are lost meanwhile.
// Each connection stays open across one or two changes.
func (d *directTrial) rollUnderLoad(ctx context.Context) (err error) {
	const clients, requests = 20, 10
	var lost atomic.Int64
	var load sync.WaitGroup
	rolling, done := context.WithCancel(ctx)
	for range clients {
		load.Go(func() {
			for rolling.Err() == nil {
				conn, _, err := d.open(connectTimeout)
				for i := 0; err == nil && i < requests; i++ {
					time.Sleep(100 * time.Millisecond)
					_, err = whoAnswers(conn, connectTimeout)
				}
				if err != nil {
					lost.Add(1)
				}
				if conn != nil {
					_ = conn.Close()
				}
			}
		})
	}
	for range len(d.endpoints) {
		err = errors.Join(err, d.replaceOldest(ctx))
	}
	done()
	load.Wait()
	d.record(report.RollingLosses, float64(lost.Load()))
	return err
}

// changeInDifferentOrders makes 20 changes. The proxies of the second and the third node are each down for eight changes.
// Each proxy sees its eight changes all at once when it restarts.
func (d *directTrial) changeInDifferentOrders(ctx context.Context) (err error) {
	for _, n := range []fleet.EdgeNode{2, 3} {
		d.proxies[n].Kill()
		for range 4 {
			err = errors.Join(err, d.replaceOldest(ctx))
		}
		err = errors.Join(err, d.start(n), d.awaitNewest(ctx))
	}
	return errors.Join(err, d.replaceOldest(ctx), d.replaceOldest(ctx), d.awaitNewest(ctx))
}

func (d *directTrial) loseFirstNode(context.Context) error {
	const connections = 1000
	held := map[net.Conn]netip.Addr{}
	for range connections {
		conn, endpoint, err := d.open(connectTimeout)
		if err != nil {
			return err
		}
		defer conn.Close()
		held[conn] = endpoint
	}
	if err := errors.Join(ip("link set "+fleet.EdgeNode(1).Name()+" down"), d.comeInBy(2)); err != nil {
		return err
	}
	var survivors atomic.Int64
	var asking sync.WaitGroup
	for conn, endpoint := range held {
		time.Sleep(5 * time.Millisecond)
		asking.Go(func() {
			if now, err := whoAnswers(conn, 2*connectTimeout); err == nil && now == endpoint {
				survivors.Add(1)
			}
		})
	}
	asking.Wait()
	d.record(report.Survivors, float64(survivors.Load()))
	return nil
}
