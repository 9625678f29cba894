package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
)

// portRanges compares a Service that has one port with one that also has a range of 10,000 ports.
// The node's first range brings rules that all ranges share, so another Service has a range before that comparison.
func (t *trial) portRanges(ctx context.Context) error {
	for _, added := range []struct {
		service fleet.Service
		figure  report.Figure
	}{{fleet.OnePort, report.PortObjects}, {fleet.FirstRange, report.FirstRangeObjects}, {fleet.Range, report.RangeObjects}} {
		objects, err := t.objectsOf(ctx, added.service)
		if err != nil {
			return err
		}
		t.record(added.figure, float64(objects))
	}
	return errors.Join(
		t.timeChanges(ctx, fleet.OnePort, report.PortChange, report.PortCPU),
		t.timeChanges(ctx, fleet.Range, report.RangeChange, report.RangeCPU))
}

// objectsOf creates a Service with five endpoints, and returns how many kernel objects that adds.
func (t *trial) objectsOf(ctx context.Context, s fleet.Service) (int, error) {
	before, err := kernelObjects()
	if err != nil {
		return 0, err
	}
	endpoints := t.spareEndpoints(5)
	if err := errors.Join(t.api.CreateService(ctx, s), t.api.CreateSlice(ctx, s, 0, endpoints)); err != nil {
		return 0, err
	}
	if err := errors.Join(t.awaitBothPorts(s, endpoints...), t.proxy.settle()); err != nil {
		return 0, err
	}
	after, err := kernelObjects()
	return after - before, err
}

// timeChanges replaces the endpoints of a Service again and again. It records the time of each change, and the mean CPU.
func (t *trial) timeChanges(ctx context.Context, s fleet.Service, latency, cpu report.Figure) error {
	var latencies []float64
	used, err := t.proxy.cpuOf(func() error {
		for range t.Changes {
			endpoint := t.spare()
			began := time.Now()
			if err := t.api.SetEndpoints(ctx, s, endpoint); err != nil {
				return err
			}
			err := t.awaitBothPorts(s, endpoint)
			latencies = append(latencies, milliseconds(time.Since(began)))
			if err := errors.Join(err, t.proxy.settle()); err != nil {
				return err
			}
		}
		time.Sleep(2 * time.Second) // for the later removal of the old real servers
		return nil
	})
	if err == nil {
		t.record(latency, latencies...)
		t.record(cpu, milliseconds(used)/float64(t.Changes))
	}
	return err
}

// awaitBothPorts waits until one of the endpoints answers on the declared port, and on a port of the range.
// A Service without a range is asked twice on its one port, so that the wait itself costs the same.
func (t *trial) awaitBothPorts(s fleet.Service, endpoints ...netip.Addr) error {
	second := s.Addr()
	if s != fleet.OnePort {
		second = netip.AddrPortFrom(second.Addr(), fleet.BackendPort)
	}
	return errors.Join(t.awaitAnswerFrom(s.Addr(), endpoints), t.awaitAnswerFrom(second, endpoints))
}

var listedObject = regexp.MustCompile(`(?m)^(-A |-a |create |add |\d+: )`)

// kernelObjects counts the virtual and real servers, the ipsets and their members, the addresses of kube-ipvs0,
// and everything in nftables: tables, chains, rules, sets, maps and their elements.
func kernelObjects() (int, error) {
	listing, err := exec.Command("sh", "-ec", "ipvsadm --save -n; ipset save; ip -oneline address show kube-ipvs0").Output()
	if err != nil {
		return 0, fmt.Errorf("list IPVS, the ipsets and the addresses: %w", err)
	}
	text, err := exec.Command("nft", "--json", "list", "ruleset").Output()
	if err != nil {
		return 0, fmt.Errorf("list nftables: %w", err)
	}
	type set struct {
		Elements []json.RawMessage `json:"elem"`
	}
	var ruleset struct {
		Objects []struct {
			Set set `json:"set"`
			Map set `json:"map"`
		} `json:"nftables"`
	}
	if err := json.Unmarshal(text, &ruleset); err != nil {
		return 0, fmt.Errorf("read what nft lists: %w", err)
	}
	count := len(listedObject.FindAll(listing, -1))
	for _, object := range ruleset.Objects {
		count += 1 + len(slices.Concat(object.Set.Elements, object.Map.Elements))
	}
	return count, nil
}
