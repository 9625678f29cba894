package main

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
)

const (
	shareConnections = 3000
	sharePace        = 5 * time.Millisecond // between two connections
)

// shares measures how far a canary's share strays while the other endpoints change.
func (t *trial) shares(ctx context.Context) error {
	return errors.Join(
		t.shareBeside(ctx, fleet.SmallShare, 20, report.SmallShare300, report.SmallShare1000),
		t.shareBeside(ctx, fleet.BigShare, 1000, report.BigShare300, report.BigShare1000))
}

func (t *trial) shareBeside(ctx context.Context, s fleet.Service, others int, over300, over1000 report.Figure) error {
	const perSlice = 100
	stable := t.spareEndpoints(others)
	parts := append(slices.Collect(slices.Chunk(stable, perSlice)), []netip.Addr{fleet.Canary})
	if err := t.api.CreateService(ctx, s); err != nil {
		return err
	}
	for part, endpoints := range parts {
		if err := t.api.CreateSlice(ctx, s, part, endpoints); err != nil {
			return err
		}
	}
	if err := errors.Join(t.awaitAnswerFrom(s.Addr(), []netip.Addr{fleet.Canary}), t.proxy.settle()); err != nil {
		return err
	}

	answers, err := t.connectWhileRolling(ctx, s, slices.Clone(parts[0]))
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(answers, func(a netip.Addr) bool { return a != fleet.Canary && !slices.Contains(stable, a) }) {
		return errors.New("no new endpoint has answered")
	}
	isCanary := make([]bool, len(answers))
	for i, answer := range answers {
		isCanary[i] = answer == fleet.Canary
	}
	t.record(over300, report.WorstError(isCanary, 300, fleet.CanaryPercent))
	t.record(over1000, report.WorstError(isCanary, 1000, fleet.CanaryPercent))
	return nil
}

// connectWhileRolling opens connections one at a time, and returns who answered each.
// Meanwhile it replaces one endpoint of the Service's first slice every second.
func (t *trial) connectWhileRolling(ctx context.Context, s fleet.Service, firstSlice []netip.Addr) (answers []netip.Addr, err error) {
	done := make(chan struct{})
	var rolling errgroup.Group
	rolling.Go(func() error {
		seconds := time.NewTicker(time.Second)
		defer seconds.Stop()
		for i := 0; ; i++ {
			select {
			case <-done:
				return nil
			case <-seconds.C:
			}
			firstSlice[i%len(firstSlice)] = t.spare()
			if err := t.api.SetEndpoints(ctx, s, firstSlice...); err != nil {
				return err
			}
		}
	})
	err = t.client.Do(func() error {
		pace := time.NewTicker(sharePace)
		defer pace.Stop()
		for range shareConnections {
			<-pace.C
			answer, err := ask(s.Addr(), connectTimeout)
			if err != nil {
				return err
			}
			answers = append(answers, answer)
		}
		return nil
	})
	close(done)
	return answers, errors.Join(err, rolling.Wait())
}
