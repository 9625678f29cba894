package proxier

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// The watchdog notices gross damage, such as a flush, long before the next periodic audit would.
// It then audits the damaged part: it compares that part of the kernel with the loop's memory, and has it repaired.
//
// nftables and the addresses send notifications. IPVS and ipset do not. So in every sampleInterval the
// watchdog asks the kernel for one entry of each ipset and for a few virtual servers: after a flush, all of those are missing.
// It checks the features' devices at the same interval.
const sampleInterval = time.Second

// Alarms are the kernel's notifications. Any field may be nil.
type Alarms struct {
	// Rules receives a value when the rules may have changed.
	Rules <-chan struct{}
	// PollRules reports a change of those rules that send no notification. The watchdog calls it in every sampleInterval.
	PollRules func() bool
	// Unbound receives each address that has left kube-ipvs0. The zero address means that notifications were lost.
	Unbound <-chan netip.Addr
}

// Another program may undo our work as fast as we redo it. So after freeRepairs repairs of one part in a row, the watchdog waits
// a second before it audits that part again. The wait doubles with each further repair, up to longestRepairWait.
const (
	freeRepairs       = 5
	longestRepairWait = 30 * time.Second
	// streakGap is how long a part must need no repair before its repairs are counted from zero again.
	streakGap = 2 * longestRepairWait
	// auditGap is the least time between two of the watchdog's audits of a part, even if they find nothing.
	auditGap = 250 * time.Millisecond
)

// watch is the watchdog's state for one part of the kernel.
type watch struct {
	part  metrics.Part
	audit func(context.Context) error

	needsAudit bool
	notBefore  time.Time
	// streak counts the repairs in a row, and last is the time of the latest repair that it has counted.
	streak int
	last   time.Time
}

func (w worker) watchdog(ctx context.Context, tables tableGroups) {
	rules := &watch{part: metrics.Rules, audit: w.auditRules}
	sets := &watch{part: metrics.Sets, audit: w.auditTables(tables.sets)}
	addresses := &watch{part: metrics.Addresses, audit: w.auditDevice(tables.device)}
	servers := &watch{part: metrics.IPVS, audit: w.auditVirtualServers}
	var drawn samples
	devices := &watch{part: metrics.Addresses, audit: func(ctx context.Context) error { return w.auditFeatureDevices(ctx, drawn.devices) }}
	sample := time.After(wait.UntilPoll(sampleInterval))
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.kernel.Alarms.Rules:
			rules.needsAudit = true
		case addr := <-w.kernel.Alarms.Unbound:
			// Most addresses leave because the loop has unbound them.
			addresses.needsAudit = addresses.needsAudit || !addr.IsValid() ||
				ask(ctx, w, func(p *Proxier) bool { return p.shared.addresses.state(addr) == present })
		case <-sample:
			sample = time.After(wait.UntilPoll(sampleInterval))
			if poll := w.kernel.Alarms.PollRules; poll != nil && poll() {
				rules.needsAudit = true
			}
			drawn = ask(ctx, w, drawSamples)
			devices.needsAudit = slices.ContainsFunc(drawn.devices, isDamaged)
			sets.needsAudit = sets.needsAudit || slices.ContainsFunc(drawn.entries, func(isMissing func() bool) bool { return isMissing() })
			servers.needsAudit = servers.needsAudit || slices.ContainsFunc(drawn.servers, w.lacksServer)
		}
		for _, part := range [...]*watch{rules, sets, servers, addresses, devices} {
			w.auditIfNeeded(ctx, part)
		}
	}
}

// auditIfNeeded audits a part that may be damaged. If the part has to wait, a later tick of the watchdog audits it.
func (w worker) auditIfNeeded(ctx context.Context, watched *watch) {
	if !watched.needsAudit || time.Now().Before(watched.notBefore) {
		return
	}
	repairedAt := ask(ctx, w, func(p *Proxier) time.Time { return p.repairedAt[watched.part] })
	if pause := watched.backOff(repairedAt); pause > 0 {
		watched.notBefore = time.Now().Add(pause)
		w.report.Log.Warn("Another program keeps undoing the proxy's changes; look for a firewall manager or a second proxy on this node",
			zap.Stringer("part", watched.part), zap.Int("repairs", watched.streak), zap.Duration("nextRepairIn", pause))
		return
	}
	err := watched.audit(ctx)
	w.report.Failed(watched.part, err)
	watched.needsAudit = err != nil
	watched.notBefore = time.Now().Add(auditGap)
}

// backOff takes the time of the part's latest repair, and counts that repair if it is new. It returns how long the next audit must wait.
func (w *watch) backOff(repaired time.Time) time.Duration {
	if repaired.Equal(w.last) {
		return 0
	}
	if repaired.Sub(w.last) > streakGap {
		w.streak = 0
	}
	w.last = repaired
	if time.Since(repaired) > streakGap {
		return 0
	}
	w.streak++
	if w.streak < freeRepairs {
		return 0
	}
	return min(time.Second<<min(w.streak-freeRepairs, 8), longestRepairWait)
}

// serversPerSample is more than one for two reasons. A sync may have written some
// virtual servers again since a flush, and the first key of a Go map is not evenly random.
const serversPerSample = 3

// samples are objects that the kernel should have, picked at random from each table.
// A failed read of the kernel counts as "not missing". A sample that the loop removes meanwhile causes only a needless audit.
type samples struct {
	entries []func() (isMissing bool)
	servers []ipvs.Key
	devices []feature.Device
}

func drawSamples(p *Proxier) (s samples) {
	for _, t := range p.shared.tables.sets {
		if isMissing := t.sample(); isMissing != nil {
			s.entries = append(s.entries, isMissing)
		}
	}
	s.devices = p.devices.created()
	drawn := 0
	for key, server := range p.servers.byKey {
		if server.state.exists() && !server.state.needsRead() {
			s.servers = append(s.servers, key)
		}
		drawn++
		if drawn == serversPerSample {
			break
		}
	}
	return s
}

func (w worker) lacksServer(sample ipvs.Key) bool {
	_, found, err := w.kernel.IPVS.VirtualServer(sample)
	return err == nil && !found
}
