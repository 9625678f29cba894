package cluster

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// peer is all that is kept of another node.
type peer struct {
	addrs []netip.Addr
	// deleted is set once its Node is gone. The machine may still be there, and
	// could not register again if the control plane bound its address. So it is
	// remembered for as long as a Service names one of them.
	deleted bool
}

// followPeers watches all Nodes only while a Service could claim one of their
// addresses: in a large cluster that watch costs more than all the others.
func (r *apiRun) followPeers(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-r.servicesChanged:
			if r.store.hasExternalAddr() {
				r.watchPeersWhileNeeded(ctx)
			}
		}
	}
}

func (r *apiRun) watchPeersWhileNeeded(ctx context.Context) {
	r.log.Info("Watching all Nodes, because a Service has an external or load-balancer IP")
	watchCtx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.peerFeed().run(watchCtx)
	}()
	r.awaitNoExternalAddr(ctx)
	cancel()
	<-done
	if ctx.Err() == nil {
		r.log.Info("No longer watching all Nodes")
		r.store.SetPeers(Peers{Addrs: r.peerAddrs(nil)})
	}
}

// awaitNoExternalAddr returns when no Service has had one for peerLinger, or ctx ends.
func (r *apiRun) awaitNoExternalAddr(ctx context.Context) {
	var expired <-chan time.Time
	for {
		if r.store.hasExternalAddr() {
			expired = nil
		} else if expired == nil {
			expired = time.After(r.peerLinger)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.servicesChanged:
		case <-expired:
			if !r.store.hasExternalAddr() {
				return
			}
		}
	}
}

// awaitPeers gives the peers a short time to join the first view, if it needs
// them. It reports whether ctx is still live.
func (r *apiRun) awaitPeers(ctx context.Context) bool {
	deadline := time.After(r.peerWait)
	for r.store.hasExternalAddr() && !r.store.Peers().Known {
		select {
		case <-ctx.Done():
			return false
		case <-r.progress:
		case <-deadline:
			r.log.Warn("Syncing before the other Nodes are listed; new external and load-balancer IPs wait for them")
			return true
		}
	}
	return true
}

func (r *apiRun) peerFeed() *feed[*corev1.Node, peer] {
	var nodes map[Name]*peer
	publish := func() {
		maps.DeleteFunc(nodes, func(_ Name, node *peer) bool { return node.deleted && !r.store.namesAny(node.addrs) })
		addrs := r.peerAddrs(nodes)
		if last := r.store.Peers(); !last.Known || !maps.Equal(last.Addrs, addrs) {
			r.store.SetPeers(Peers{Known: true, Addrs: addrs})
			r.progress.Raise()
		}
	}
	return &feed[*corev1.Node, peer]{
		client:    r.core,
		resource:  "nodes",
		newObject: func() *corev1.Node { return &corev1.Node{} },
		convert: func(node *corev1.Node) *peer {
			if node.Name == r.nodeName {
				return nil
			}
			return &peer{addrs: nodeAddrs(node, new(problems))}
		},
		set: func(name Name, node *peer) {
			// Nearly every update is a heartbeat, and must not cost a pass over all nodes.
			if last := nodes[name]; last == nil || last.deleted || !slices.Equal(last.addrs, node.addrs) {
				nodes[name] = node
				publish()
			}
		},
		remove: func(name Name) {
			if nodes[name] != nil {
				nodes[name].deleted = true
				publish()
			}
		},
		replace: func(all map[Name]*peer) {
			for name, node := range nodes {
				if all[name] == nil {
					all[name] = &peer{addrs: node.addrs, deleted: true}
				}
			}
			nodes = all
			publish()
		},
	}
}

// peerAddrs includes the API server, which need not be a Node: binding its
// address would cut the proxy off from the update that undoes the mistake.
func (a *API) peerAddrs(nodes map[Name]*peer) map[netip.Addr]struct{} {
	addrs := make(map[netip.Addr]struct{}, len(nodes)+1)
	if a.serverAddr.IsValid() {
		addrs[a.serverAddr] = struct{}{}
	}
	for _, node := range nodes {
		for _, addr := range node.addrs {
			addrs[addr] = struct{}{}
		}
	}
	return addrs
}
