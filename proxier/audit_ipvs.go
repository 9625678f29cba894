package proxier

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// This file is the audit of IPVS. It never corrects the loop's memory from what it has read.
// It only names the virtual servers that differ, and the next sync reads those again.

// rememberedServer is a copy of what the loop remembers of a virtual server, without its real servers.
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

// auditVirtualServers lists all virtual servers, and finds those that are missing, surplus or have other settings.
func (w worker) auditVirtualServers(ctx context.Context) error {
	found, err := w.kernel.IPVS.VirtualServers()
	if err != nil {
		return err
	}
	listed := make(map[ipvs.Key]*ipvs.Settings, len(found))
	for i := range found {
		listed[found[i].Key] = &found[i].Settings
	}
	var differ []ipvs.Key
	for _, server := range ask(ctx, w, func(p *Proxier) []rememberedServer { return p.servers.snapshot() }) {
		if have := listed[server.key]; (have != nil) != server.exists || have != nil && *have != server.settings {
			differ = append(differ, server.key)
		}
		delete(listed, server.key)
	}
	w.post(ctx, func(p *Proxier) {
		p.recheck(differ)
		p.checkUnknown(listed)
	})
	return nil
}

// countIPv4 returns how many IPv4 virtual servers the kernel should have. It leaves out those whose creation has failed.
func (t *serverTable) countIPv4() int {
	count := t.ipv4
	for server := range t.failing {
		if server.key.Addr.Addr().Is4() && !server.state.exists() {
			count--
		}
	}
	return count
}

// summariesPerCall is how many summaries (see auditSummaries) the loop compares at once. It bounds how long a change waits for the audit.
const summariesPerCall = 128

// auditSummaries is the cheap form of auditVirtualServers. A summary has a virtual server's settings and its number of real servers.
// The kernel gives summaries only for IPv4. The audit finds the virtual servers that are missing, surplus or differ in their summary.
func (w worker) auditSummaries(ctx context.Context) error {
	found, err := w.kernel.IPVS.Summaries()
	if err != nil {
		return err
	}
	var differ []ipvs.Key
	known := 0
	for some := range slices.Chunk(found, summariesPerCall) {
		known += ask(ctx, w, func(p *Proxier) (known int) {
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
	w.post(ctx, func(p *Proxier) { p.recheck(differ) })
	if known < ask(ctx, w, func(p *Proxier) int { return p.servers.countIPv4() }) {
		return w.auditVirtualServers(ctx) // only the full list shows which are missing
	}
	return nil
}

// recheck queues these virtual servers, so that a sync reads them from the kernel again and repairs them.
// It skips the virtual servers that belong to another program.
func (p *Proxier) recheck(keys []ipvs.Key) {
	for _, key := range keys {
		if p.servers.byKey[key] != nil || !p.servers.leaveIfForeign(key, p.ownership()) {
			server := p.servers.ensure(key)
			server.state.doubt()
			p.servers.enqueue(server)
			p.wake.Raise()
		}
	}
}

// A worker reads the real servers of a few virtual servers, passes them to the loop, and rests.
const (
	serversPerRead = 16
	realsPerRead   = 1024 // bounds the memory for large Services
)

// readRealServers has the loop compare the real servers of some virtual servers with the kernel's. It goes on after an error.
func (w worker) readRealServers(ctx context.Context, keys []ipvs.Key, restFactor int) (firstErr error) {
	for len(keys) > 0 {
		began := time.Now()
		lists := make([]realServerList, 0, serversPerRead)
		reals := 0
		for read := 0; len(keys) > 0 && read < serversPerRead && reals < realsPerRead; read++ {
			key := keys[0]
			keys = keys[1:]
			found, err := w.kernel.IPVS.RealServers(key)
			if err != nil {
				firstErr = cmp.Or(firstErr, err)
				continue
			}
			lists = append(lists, realServerList{key, found})
			reals += len(found)
		}
		w.post(ctx, func(p *Proxier) { p.compareRealServers(lists) })
		if len(keys) > 0 && !rest(ctx, began, restFactor) {
			return nil
		}
	}
	return firstErr
}

// realServerList holds one virtual server's real servers, as the kernel has listed them.
type realServerList struct {
	key   ipvs.Key
	reals []ipvs.RealServer
}

// compareRealServers rechecks each virtual server whose real servers are not as remembered, are out of order, or have finished draining.
func (p *Proxier) compareRealServers(lists []realServerList) {
	var differ []ipvs.Key
	for _, found := range lists {
		server := p.servers.byKey[found.key]
		if server == nil {
			continue
		}
		server.reordered = server.needsOrder() && !server.isQueued(toSort) && len(server.orderOps(found.reals)) > 0
		if !server.remembers(found.reals) || server.drainEnded(found.reals) || server.reordered {
			differ = append(differ, found.key)
		}
	}
	p.recheck(differ)
}
