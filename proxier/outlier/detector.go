// Package outlier finds the endpoints that do not answer, although their slices call them ready.
//
// Connections that get no answer make an endpoint a suspect, and a check of a few
// probes decides. The result is one more input of the plan: nothing here writes a
// weight. docs/outlier-detection.md gives the rules in words.
package outlier

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

const (
	pollPeriod = 200 * time.Millisecond
	// suspectAfter is how long connections must have gone unanswered.
	suspectAfter = 300 * time.Millisecond
	// listenAgainAfter bounds how long another program's flush of the rules goes unnoticed.
	listenAgainAfter = 5 * time.Second
)

// Traffic tells what becomes of connections. *netfilter.Client is one.
type Traffic interface {
	Unanswered() ([]netfilter.Unanswered, error)
	Listen(suspects []netip.Addr) error
	Answering() (map[netip.Addr]time.Duration, error)
}

// Options is what a detector works with.
type Options struct {
	Store   *cluster.Store
	Traffic Traffic
	Dial    Dial

	NodeName string
	// AllServices is set if a Service has outlier detection unless its annotation says otherwise.
	AllServices bool
	// HealthzPort, unless 0, is taken to be that of every node's proxy.
	HealthzPort uint16
}

// Findings is what has changed since the last ones.
type Findings struct {
	// Ejections has all those of each Service that it names. The receiver may keep them.
	Ejections map[cluster.Name]plan.Ejections
	// Suspects has, in the same way, the endpoints that leave connections unanswered and are not ejected.
	Suspects map[cluster.Name]plan.Suspects
	// Suspended is set while so many endpoints are silent that the fault is taken to be this node's.
	Suspended bool
	// Probes counts those that were begun.
	Probes int
}

type detector struct {
	Options
	services *serviceTable
	nodes    *nodeTable
	prober   *prober
	limits   *limits

	listening  []netip.Addr // sorted
	listenedAt time.Time
	// answeredAt has when each of those last answered a client, if that was within a few seconds.
	answeredAt map[netip.Addr]time.Time

	suspendedUntil time.Time
	wasSuspended   bool
}

// Run detects until ctx ends or the kernel fails. Its caller must then drop all ejections.
func Run(ctx context.Context, options Options, report func(Findings)) error {
	var probes sync.WaitGroup
	defer probes.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d := &detector{Options: options, services: newServiceTable(options), prober: newProber(ctx, options.Dial, &probes), limits: newLimits()}
	d.nodes = newNodeTable(options, d.prober)
	defer func() { _ = d.Traffic.Listen(nil) }() // or the next start does it

	ticker := time.NewTicker(pollPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		if err := d.poll(time.Now()); err != nil {
			return err
		}
		if found, changed := d.findings(time.Now()); changed {
			report(found)
		}
	}
}

func (d *detector) poll(now time.Time) error {
	unanswered, err := d.Traffic.Unanswered()
	if err != nil {
		return err
	}
	if err := d.readAnswers(now); err != nil {
		return err
	}
	records := d.services.update(now, slices.DeleteFunc(unanswered, func(u netfilter.Unanswered) bool { return u.For < suspectAfter }))

	d.prober.nextPoll()
	d.limits.forgetIdle(now)
	d.nodes.update(now)
	var decided []*record
	for _, r := range records {
		if d.follow(r, now) {
			decided = append(decided, r)
		}
	}
	d.decide(decided, records, now)
	for _, s := range d.services.byName {
		s.keepCapacity(now)
	}
	// A new suspect does not wait behind the endpoints that are already out.
	for _, ejected := range [...]bool{false, true} {
		for _, r := range records {
			if r.isEjected() == ejected && r.checkDue(now) && d.limits.allowCheck(r.service.name.Namespace, now) {
				d.beginCheck(r, now)
			}
		}
	}
	return d.listen(records, now)
}

func (d *detector) readAnswers(now time.Time) error {
	d.answeredAt = nil
	if len(d.listening) == 0 {
		return nil
	}
	answering, err := d.Traffic.Answering()
	d.answeredAt = make(map[netip.Addr]time.Time, len(answering))
	for addr, ago := range answering {
		d.answeredAt[addr] = now.Add(-ago)
	}
	return err
}

func (d *detector) answeredSince(addr netip.Addr, since time.Time) bool {
	return d.answeredAt[addr].After(since)
}

// listen has the kernel note the answers of the endpoints that have missed a probe.
func (d *detector) listen(records []*record, now time.Time) error {
	suspects := map[netip.Addr]bool{}
	for _, r := range records {
		if r.wantsListening(now) {
			suspects[r.endpoint.Addr] = true
			for _, sibling := range r.siblings {
				suspects[sibling] = true
			}
		}
	}
	delete(suspects, netip.Addr{})
	addrs := slices.SortedFunc(maps.Keys(suspects), netip.Addr.Compare)
	if slices.Equal(addrs, d.listening) && (len(addrs) == 0 || now.Sub(d.listenedAt) < listenAgainAfter) {
		return nil
	}
	d.listening = addrs
	d.listenedAt = now
	return d.Traffic.Listen(addrs)
}

func (d *detector) findings(now time.Time) (found Findings, changed bool) {
	found = Findings{Suspended: now.Before(d.suspendedUntil), Probes: d.prober.takeCount()}
	found.Ejections, found.Suspects = d.services.takeChanges()
	changed = len(found.Ejections) > 0 || len(found.Suspects) > 0 || found.Suspended != d.wasSuspended || found.Probes > 0
	d.wasSuspended = found.Suspended
	return found, changed
}
