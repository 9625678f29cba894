package proxier

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
)

// predecessor is the rules that kube-proxy left.
type predecessor interface {
	// Serving reports whether they forward Service traffic by themselves, without IPVS.
	Serving() (bool, error)
	Remove() error
}

type noPredecessor struct{}

func (noPredecessor) Serving() (bool, error) { return false, nil }
func (noPredecessor) Remove() error          { return nil }

// takeoverState is the life cycle of the take-over. It starts at yieldingAll if
// kube-proxy's rules serve, else at yieldingNone, and only moves forward.
type takeoverState uint8

const (
	yieldingAll    takeoverState = iota // our rules let kube-proxy's act first
	yieldingListed                      // only for the virtual servers that are behind
	yieldingNone
	tookOver // all of the first sync is in the kernel, and kube-proxy's rules may go
)

func (s takeoverState) yield() netfilter.Yield {
	return [...]netfilter.Yield{netfilter.YieldAll, netfilter.YieldListed, netfilter.YieldNone, netfilter.YieldNone}[s]
}

// takeover is the way from the first sync to the moment when all of it is in the kernel.
type takeover struct {
	servers *serverTable
	shared  *sharedObjects
	log     *zap.Logger

	state takeoverState
	done  chan struct{} // closed at tookOver
	// behind holds the virtual servers of the first sync that do not forward yet,
	// and whether each has its element in netfilter.Yielded.
	behind        map[*virtualServer]bool
	anyRealServer bool

	began  time.Time
	writes int
}

func newTakeover(servers *serverTable, shared *sharedObjects, log *zap.Logger) *takeover {
	return &takeover{servers: servers, shared: shared, log: log, done: make(chan struct{}), behind: map[*virtualServer]bool{}}
}

func (t *takeover) begin(now time.Time, predecessorServes bool) {
	t.began = now
	t.state = yieldingNone
	if predecessorServes {
		t.state = yieldingAll
	}
}

func (t *takeover) await(server *virtualServer) { t.behind[server] = false }

// forwards reports whether a virtual server works, and so does the ClusterIP that it steers to.
func (t *takeover) forwards(server *virtualServer) bool {
	if !t.isWritten(server) {
		return false
	}
	clusterIP := t.servers.byKey[ipvs.Key{Addr: server.want.SteerTo, Protocol: server.key.Protocol}]
	return clusterIP == nil || t.isWritten(clusterIP)
}

// isWritten reports whether the kernel has all that a virtual server's Service asks of it. A
// value that the kernel calls invalid, while it takes others, is the Service's fault and not this node's.
func (t *takeover) isWritten(server *virtualServer) bool {
	want := server.want
	settled := !server.state.retrying || t.anyRealServer && errors.Is(server.backoff.cause, unix.EINVAL)
	return want != nil && server.state.exists() && settled && !want.AwaitsPeers && t.shared.lacks(want) == nil
}

// advance follows the state that a sync has reached.
func (t *takeover) advance(r *round, process *progress, services int) {
	if t.state == tookOver || !t.shared.ready() {
		return
	}
	t.anyRealServer = t.anyRealServer || slices.ContainsFunc(r.wanted, func(s *virtualServer) bool { return len(s.reals) > 0 })
	waitsForTurn := false
	for server, listed := range t.behind {
		switch {
		case len(server.claims) == 0:
		case server.want == nil || server.state.filling():
			waitsForTurn = true
			continue
		case !t.forwards(server):
			continue
		default:
			process.reach(forwarding)
		}
		delete(t.behind, server)
		if listed {
			t.shared.elements.count(netfilter.Element{Set: netfilter.Yielded, Key: server.key}, -1)
			r.again = true
		}
	}

	switch {
	case len(t.behind) == 0 && t.state == yieldingNone:
		t.state = tookOver
		t.behind = nil
		process.reach(inStep)
		close(t.done)
		t.log.Info("In step with the cluster", zap.Int("services", services), zap.Int("writes", t.writes+r.totalWrites()), zap.Duration("took", time.Since(t.began)))
	case len(t.behind) == 0:
		t.state = yieldingNone
		r.again = true
	case t.state == yieldingAll && !waitsForTurn:
		t.yieldOnlyThoseBehind(r)
	}
	t.writes += r.totalWrites()
}

// yieldOnlyThoseBehind takes over the Services that work, so that one which does
// not cannot keep them all on rules that nobody updates.
func (t *takeover) yieldOnlyThoseBehind(r *round) {
	all := true
	for server, listed := range t.behind {
		element := netfilter.Element{Set: netfilter.Yielded, Key: server.key}
		if !listed {
			t.behind[server] = true
			t.shared.elements.count(element, 1)
			r.again = true
		}
		all = all && t.shared.elements.state(element) == present
	}
	if all {
		t.log.Warn("kube-proxy's rules stay, and serve the addresses that are not yet programmed", zap.Int("virtualServers", len(t.behind)))
		t.state = yieldingListed
		r.again = true
	}
}

// removePredecessor removes kube-proxy's rules once ours have taken their place.
func removePredecessor(ctx context.Context, rules predecessor, done <-chan struct{}, log *zap.Logger) {
	select {
	case <-ctx.Done():
		return
	case <-done:
	}
	for {
		err := rules.Remove()
		if err == nil {
			return
		}
		log.Error("Cannot remove kube-proxy's rules; will retry", zap.Error(err))
		if !wait.Sleep(ctx, longestRetryWait) {
			return
		}
	}
}
