package proxier

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// rememberedServer is a snapshot of a virtual server, without its real servers.
type rememberedServer struct {
	key      ipvs.Key
	exists   bool
	settings ipvs.Settings
}

func (t *serverTable) snapshot() []rememberedServer {
	all := make([]rememberedServer, 0, len(t.byKey))
	for key, server := range t.byKey {
		all = append(all, rememberedServer{key, server.state.exists(), server.settings})
	}
	return all
}

func (t *serverTable) keys() []ipvs.Key {
	return slices.AppendSeq(make([]ipvs.Key, 0, len(t.byKey)), maps.Keys(t.byKey))
}

func (r reader) auditVirtualServers(ctx context.Context) error {
	found, err := r.kernel.IPVS.VirtualServers()
	if err != nil {
		return err
	}
	listed := make(map[ipvs.Key]*ipvs.Settings, len(found))
	for i := range found {
		listed[found[i].Key] = &found[i].Settings
	}
	var differ suspects
	for _, server := range ask(ctx, r, func(p *Proxier) []rememberedServer { return p.servers.snapshot() }) {
		if have := listed[server.key]; (have != nil) != server.exists || have != nil && *have != server.settings {
			differ = append(differ, server.key)
		}
		delete(listed, server.key)
	}
	r.send(ctx, differ)
	r.send(ctx, unknownServers(listed))
	return nil
}

// countIPv4 leaves out the virtual servers that could not be created.
func (t *serverTable) countIPv4() int {
	count := t.ipv4
	for server := range t.retries.backoffs {
		if server.key.Addr.Addr().Is4() && !server.state.exists() {
			count--
		}
	}
	return count
}

// summariesPerStretch bounds how long their comparison holds up the loop.
const summariesPerStretch = 128

// auditSummaries finds the IPv4 virtual servers that have come, gone or changed, or have gained or lost a real server.
func (r reader) auditSummaries(ctx context.Context) error {
	found, err := r.kernel.IPVS.Summaries()
	if err != nil {
		return err
	}
	var differ suspects
	known := 0
	for some := range slices.Chunk(found, summariesPerStretch) {
		known += ask(ctx, r, func(p *Proxier) (known int) {
			for _, have := range some {
				server := p.servers.byKey[have.Key]
				if server != nil {
					known++
				}
				if server == nil || !server.state.exists() || have.Settings != server.settings || have.RealServers != len(server.reals) {
					differ = append(differ, have.Key)
				}
			}
			return known
		})
	}
	r.send(ctx, differ)
	if known < ask(ctx, r, func(p *Proxier) int { return p.servers.countIPv4() }) {
		return r.auditVirtualServers(ctx)
	}
	return nil
}

// suspects are virtual servers that seemed not to be as remembered. That is only
// ever a hint: the next sync reads them again.
type suspects []ipvs.Key

func (keys suspects) apply(p *Proxier) {
	for _, key := range keys {
		if p.servers.byKey[key] != nil || !p.servers.leaveIfForeign(key, p.ownership()) {
			server := p.servers.ensure(key)
			server.state.suspect()
			p.servers.enqueue(server)
			p.wake.Raise()
		}
	}
}

// Real servers are read a few virtual servers at a stretch, with a rest between two.
const (
	serversPerStretch = 16
	realsPerStretch   = 1024 // bounds the memory where they are large
)

func (r reader) readRealServers(ctx context.Context, keys []ipvs.Key, restFactor int) (firstErr error) {
	for len(keys) > 0 {
		began := time.Now()
		lists := make(realServerLists, 0, serversPerStretch)
		for read, reals := 0, 0; len(keys) > 0 && read < serversPerStretch && reals < realsPerStretch; read, keys = read+1, keys[1:] {
			if found, err := r.kernel.IPVS.RealServers(keys[0]); err != nil {
				firstErr = cmp.Or(firstErr, err)
			} else {
				lists = append(lists, realServerList{keys[0], found})
				reals = reals + len(found)
			}
		}
		r.send(ctx, lists)
		if len(keys) > 0 && !rest(ctx, began, restFactor) {
			return nil
		}
	}
	return firstErr
}

type realServerList struct {
	key   ipvs.Key
	reals []ipvs.RealServer
}

type realServerLists []realServerList

func (lists realServerLists) apply(p *Proxier) {
	var differ suspects
	for _, found := range lists {
		server := p.servers.byKey[found.key]
		if server == nil {
			continue
		}
		server.reordered = server.needsOrder() && !p.servers.unordered[server] && len(server.orderOps(found.reals)) > 0
		if !server.remembers(found.reals) || server.drainEnded(found.reals) || server.reordered {
			differ = append(differ, found.key)
		}
	}
	differ.apply(p)
}
