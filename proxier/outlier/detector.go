// Package outlier finds the endpoints that do not answer, although their slices call them ready.
//
// Connections that get no answer make an endpoint a suspect, and a check of a few probes (TCP connections from this node)
// decides whether to eject it. An ejected endpoint gets no new connections. Ejections are an input of package plan: nothing
// here writes a weight. docs/outlier-detection.md gives the rules in words.
package outlier

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

const (
	pollPeriod = 200 * time.Millisecond
	// suspectAfter is how long an endpoint must leave connections unanswered to become a suspect.
	suspectAfter = 300 * time.Millisecond
	// listenAgainAfter is how often Traffic.Listen is repeated while its list is not empty. That drops the addresses that are
	// no longer wanted, and restores the nftables rules of Listen if another program has flushed them.
	listenAgainAfter = 5 * time.Second
)

// Traffic is the kernel's record of which endpoints answer clients. NFTables implements it.
type Traffic interface {
	// Check says why the kernel cannot run the rules. Its error wraps netfilter.ErrUnsupported if the kernel lacks a module.
	Check() error
	Unanswered() ([]Unanswered, error)
	Listen(suspects []netip.Addr) error
	// AlsoListen adds to the addresses of Listen, at less cost. It fails if Listen has none in the same IP family.
	AlsoListen(suspects []netip.Addr) error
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
	// HealthzPort is this proxy's health port, or 0 if it has none. Other nodes are probed on the same port.
	HealthzPort uint16
}

// Changes is one report of the detector: what has changed since the previous report.
type Changes struct {
	// Ejections has an entry for each Service whose ejections have changed. The entry lists all the Service's
	// ejections, not only the new ones. The receiver may keep the maps.
	Ejections map[cluster.Name]plan.Ejections
	// Suspects has an entry for each Service whose suspects have changed. The entry lists all the Service's endpoints
	// that leave connections unanswered and are not ejected.
	Suspects map[cluster.Name]plan.Suspects
	// Suspended is set while so many endpoints are silent that the fault is taken to be this node's. Ejections are then
	// withheld only in the Services in which at least half of the endpoints are silent.
	Suspended bool
	// Probes is the number of probes begun since the previous report.
	Probes int
}

type detector struct {
	Options
	services *serviceTable
	nodes    *nodeTable
	prober   *prober
	limits   *limits
	// nodeChecks has the other nodes that are silent or lately were, by name.
	nodeChecks map[string]*nodeCheck

	listening  sets.Set[netip.Addr]
	listenedAt time.Time
	// answeredAt has the time at which each address in listening last answered a client. Answers older than a few
	// seconds are left out.
	answeredAt map[netip.Addr]time.Time

	suspendedUntil time.Time
	wasSuspended   bool
}

// detect detects outliers until ctx ends, and then returns nil. It returns an error as soon as a call to options.Traffic
// fails.
//
// Every pollPeriod, detect reads which endpoints have left connections unanswered, probes them, and decides which to eject
// or readmit. If anything has changed, it calls report, on detect's own goroutine. detect never writes to IPVS: an ejection
// takes effect only when the caller passes it to the plan.
//
// When detect returns, all its probes have ended. It keeps no state for a later call, so nothing would ever readmit the
// endpoints that it has ejected. The caller must therefore drop all ejections.
func detect(ctx context.Context, options Options, report func(Changes)) error {
	var probes sync.WaitGroup
	defer probes.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d := &detector{Options: options, services: newServiceTable(options), prober: newProber(ctx, options.Dial, &probes), limits: newLimits()}
	d.nodeChecks = map[string]*nodeCheck{}
	d.nodes = newNodeTable(options, d.prober)
	defer func() { _ = d.Traffic.Listen(nil) }() // if this fails, the next start removes the rules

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
		if found, changed := d.takeChanges(time.Now()); changed {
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
	records := d.services.update(now, slices.DeleteFunc(unanswered, func(u Unanswered) bool { return u.For < suspectAfter }))

	d.prober.nextPoll(now)
	d.limits.forgetIdle(now)
	d.nodes.update(now)
	var decided []*record
	for _, r := range records {
		if d.advance(r, now) {
			decided = append(decided, r)
		}
	}
	d.decide(decided, records, now)
	d.checkNodes(records, now)
	for _, s := range d.services.byName {
		s.keepCapacity(now)
	}
	d.beginChecks(records, now)
	return d.listen(records, now)
}

// beginChecks begins the checks that are due. Checks are rate-limited, so new suspects go before the endpoints that are already ejected.
func (d *detector) beginChecks(records []*record, now time.Time) {
	records = slices.DeleteFunc(slices.Clone(records), d.nodeSpeaksFor)
	var silentPause time.Duration
	for _, r := range records {
		// The endpoints of a node that has come back must not wait for each other.
		if r.isEjected() && !r.isHeld() && d.nodeChecks[r.endpoint.Node] == nil {
			silentPause += pausePerEjected
		}
	}
	silentPause = min(max(silentPause, pauseWhileEjected), longestPauseWhileEjected)
	for _, ejected := range [...]bool{false, true} {
		for _, r := range records {
			if r.isEjected() == ejected && r.checkDue(now, silentPause) && d.limits.allowCheck(r.service.name.Namespace, now) {
				d.beginCheck(r, now)
			}
		}
	}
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

// listen tells the kernel whose answers to clients it must record: the endpoints that have missed a probe, and up to two
// siblings of each (other endpoints of its Service) that have not answered a probe either. It adds the endpoints of the
// nodes that are being checked.
func (d *detector) listen(records []*record, now time.Time) error {
	wanted := sets.New(d.addrsOnCheckedNodes()...)
	for _, r := range records {
		if r.wantsListening(now) {
			wanted.Insert(r.endpoint.Addr)
			wanted.Insert(r.siblings[:]...)
		}
	}
	wanted.Delete(netip.Addr{})
	if len(wanted)+len(d.listening) == 0 {
		return nil
	}
	if len(wanted) > 0 && len(d.listening) > 0 && now.Sub(d.listenedAt) < listenAgainAfter {
		added := wanted.Difference(d.listening).UnsortedList()
		// If AlsoListen fails, the table is missing, and Listen writes it.
		if len(added) == 0 || d.Traffic.AlsoListen(added) == nil {
			d.listening.Insert(added...)
			return nil
		}
	}
	d.listening = wanted
	d.listenedAt = now
	return d.Traffic.Listen(wanted.UnsortedList())
}

func (d *detector) takeChanges(now time.Time) (found Changes, changed bool) {
	found = Changes{Suspended: now.Before(d.suspendedUntil), Probes: d.prober.takeCount()}
	found.Ejections, found.Suspects = d.services.takeChanges()
	changed = len(found.Ejections) > 0 || len(found.Suspects) > 0 || found.Suspended != d.wasSuspended || found.Probes > 0
	d.wasSuspended = found.Suspended
	return found, changed
}
