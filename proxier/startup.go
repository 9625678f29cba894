package proxier

import (
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
)

// startup tracks the first sync until all of it is in the kernel. Only then is the proxy ready.
type startup struct {
	servers *serverTable
	shared  *sharedObjects

	// behind holds the virtual servers of the first sync that do not forward yet.
	behind sets.Set[ipvs.Key]
	// anyRealServer is set once the kernel is known to have accepted some real server.
	anyRealServer bool

	// began and writes are for the log.
	began  time.Time
	writes int
}

// advance removes the virtual servers that forward by now from s.behind, and returns what the features are to be told.
// It returns nil if the proxy is ready, or if kube-ipvs0 or the rules are missing.
func (s *startup) advance(r *round, process *progress) *feature.Startup {
	if process.state == inStep || !s.shared.ready() {
		return nil
	}
	s.writes += r.totalWrites()
	s.anyRealServer = s.anyRealServer || slices.ContainsFunc(r.wanted, func(server *virtualServer) bool { return len(server.reals) > 0 })
	reached := &feature.Startup{Behind: s.behind}
	for key := range s.behind {
		switch server := s.servers.byKey[key]; {
		case server == nil || len(server.claims) == 0:
			s.behind.Delete(key)
		case server.want == nil || server.state.filling() || server.state.unread():
			reached.WaitsForTurn = true
		case s.forwards(server):
			s.behind.Delete(key)
			process.reach(forwarding)
		}
	}
	return reached
}

// forwards reports whether a virtual server is written. If our rules redirect this node's and its pods' connections
// from the virtual server to a ClusterIP, that ClusterIP must be written too.
func (s *startup) forwards(server *virtualServer) bool {
	if !s.isWritten(server) {
		return false
	}
	clusterIP := s.servers.byKey[ipvs.Key{Addr: server.want.SteerTo, Protocol: server.key.Protocol}]
	return clusterIP == nil || s.isWritten(clusterIP)
}

// isWritten reports whether the kernel has all that a virtual server's Service asks for.
//
// If the virtual server exists, a write that fails with EINVAL counts as done, provided that the kernel has accepted some real server.
// The fault is then in that Service's values, and must not keep the whole node from becoming ready.
func (s *startup) isWritten(server *virtualServer) bool {
	want := server.want
	settled := !server.state.retrying || s.anyRealServer && errors.Is(server.backoff.cause, unix.EINVAL)
	return want != nil && (server.state.exists() || want.Retired()) && !server.state.unread() && settled && !want.AwaitsPeers && s.shared.lacks(want) == nil
}

// becomeReady makes the proxy ready, if nothing of the first sync is behind and no feature objects.
func (p *Proxier) becomeReady(r *round) {
	if r.Startup == nil || len(r.Startup.Behind) > 0 || r.Startup.NotReady {
		return
	}
	p.startup.behind = nil
	p.progress.reach(inStep)
	p.report.Log.Info("In step with the cluster",
		zap.Int("services", len(p.services.byName)), zap.Int("writes", p.startup.writes), zap.Duration("took", time.Since(p.startup.began)))
}
