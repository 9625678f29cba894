package proxier

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// The watchdog notices gross damage long before the next audit would, and has
// that part audited at once. nftables and addresses send notifications. IPVS and
// ipset do not, so every probeInterval it asks for a few objects of each table:
// after a flush, any one is missing.
const probeInterval = time.Second

// Alarms are the kernel's notifications. Either channel may be nil.
type Alarms struct {
	// Rules tells that the rules may have changed.
	Rules <-chan struct{}
	// Unbound has each address that left kube-ipvs0, or the zero address if any may have.
	Unbound <-chan netip.Addr
}

// A neighbour may undo our work as fast as we redo it. After freeRepairs in a
// row of one part, each further one waits twice as long as the last.
const (
	freeRepairs       = 5
	longestRepairWait = 30 * time.Second
	// streakGap is how long a part must stay whole for its streak to end.
	streakGap = 2 * longestRepairWait
	// auditGap spaces the audits of a part, even those that find nothing.
	auditGap = 250 * time.Millisecond
)

// watch is the watchdog's state for one part.
type watch struct {
	part  metrics.Part
	audit func(context.Context) error

	suspected bool
	notBefore time.Time
	// streak counts the repairs in a row, and last is the latest that it has counted.
	streak int
	last   time.Time
}

func (r reader) watchdog(ctx context.Context) {
	rules := &watch{part: metrics.Rules, audit: r.auditRules}
	sets := &watch{part: metrics.Sets, audit: r.auditSets}
	addresses := &watch{part: metrics.Addresses, audit: r.auditAddresses}
	servers := &watch{part: metrics.IPVS, audit: r.auditVirtualServers}
	var drawn samples
	tunnels := &watch{part: metrics.Addresses, audit: func(ctx context.Context) error { return r.auditTunnels(ctx, drawn.tunnels) }}
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.kernel.Alarms.Rules:
			rules.suspected = true
		case addr := <-r.kernel.Alarms.Unbound:
			// Most are our own doing.
			addresses.suspected = addresses.suspected || !addr.IsValid() ||
				ask(ctx, r, func(p *Proxier) bool { return p.shared.addresses.state(addr) == present })
		case <-ticker.C:
			drawn = ask(ctx, r, drawSamples)
			tunnels.suspected = slices.ContainsFunc(drawn.tunnels, r.lacksTunnel)
			sets.suspected = sets.suspected || slices.ContainsFunc(drawn.entries, r.lacksEntry)
			servers.suspected = servers.suspected || slices.ContainsFunc(drawn.servers, r.lacksServer)
		}
		for _, w := range [...]*watch{rules, sets, servers, addresses, tunnels} {
			r.investigate(ctx, w)
		}
	}
}

// investigate audits a suspected part, unless it has to wait. The next tick then tries again.
func (r reader) investigate(ctx context.Context, w *watch) {
	if !w.suspected || time.Now().Before(w.notBefore) {
		return
	}
	repairedAt := ask(ctx, r, func(p *Proxier) time.Time { return p.repairedAt[w.part] })
	if wait := w.backOff(repairedAt); wait > 0 {
		w.notBefore = time.Now().Add(wait)
		r.report.log.Warn("Something keeps undoing our work; look for a firewall manager or a second proxy on this node",
			zap.Stringer("part", w.part), zap.Int("repairs", w.streak), zap.Duration("nextRepairIn", wait))
		return
	}
	err := w.audit(ctx)
	r.report.failed(w.part, err)
	w.suspected = err != nil
	w.notBefore = time.Now().Add(auditGap)
}

// backOff counts the latest repair, if it is new, and returns how long the next must wait.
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

// serversPerProbe is more than one, since a change or a drain may have put some back, and a map does not draw evenly.
const serversPerProbe = 3

// samples are objects that the kernel should have, drawn at random from each table.
type samples struct {
	entries []kubeproxy.SetEntry
	servers []ipvs.Key
	tunnels []bool // their families
}

func drawSamples(p *Proxier) (s samples) {
	for _, table := range p.shared.sets.ordered {
		if entry, ok := table.sample(); ok {
			s.entries = append(s.entries, kubeproxy.SetEntry{Set: table.id, Entry: entry})
		}
	}
	s.tunnels = p.shared.tunnelFamilies()
	drawn := 0
	for key, server := range p.servers.byKey {
		if server.state.exists() && !server.state.needsRead() {
			s.servers = append(s.servers, key)
		}
		drawn++
		if drawn == serversPerProbe {
			break
		}
	}
	return s
}

// A probe that fails says nothing, and one that a write overtakes costs only an audit.

func (r reader) lacksEntry(sample kubeproxy.SetEntry) bool {
	found, err := r.kernel.Sets.Contains(sample.Set.Set(), sample.Entry)
	return err == nil && !found
}

func (r reader) lacksServer(sample ipvs.Key) bool {
	_, found, err := r.kernel.IPVS.VirtualServer(sample)
	return err == nil && !found
}

func (r reader) lacksTunnel(ipv6 bool) bool {
	intact, err := r.kernel.Tunnels.Intact(ipv6)
	return err == nil && !intact
}
