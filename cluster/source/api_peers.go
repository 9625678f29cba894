package source

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// peer holds the few fields of another Node that the proxy needs.
type peer struct {
	addrs    []netip.Addr
	kubelet  netip.AddrPort
	sources  []netip.Addr
	podCIDRs []netip.Prefix
}

// convertPeer may use only the fields that a peerNode has.
func convertPeer(node *corev1.Node) *peer {
	object := convertNode(node)
	return &peer{addrs: peerAddrs(node), kubelet: object.Kubelet(), sources: slices.Concat(object.Addrs, object.Annotated), podCIDRs: object.PodCIDRs}
}

func (p *peer) equal(other *peer) bool {
	return p.kubelet == other.kubelet && slices.Equal(p.addrs, other.addrs) && slices.Equal(p.sources, other.sources) && slices.Equal(p.podCIDRs, other.podCIDRs)
}

// needsPeers reports whether the other Nodes must be watched. They must if a Service has an external or load-balancer
// IP, which could be a node's address, or a node selector, which must tell nodes from outside clients. They must also
// if a Service asks for outlier detection, which may have to probe a node, or if allPeers or AlwaysPeers is set.
func (r *apiRun) needsPeers() bool {
	return r.allPeers || r.store.NeedsNodeAddresses() || r.cfg.AlwaysPeers || r.store.AsksForOutlierDetection()
}

// followPeers watches all Nodes while their addresses are needed, and for peerIdleTimeout longer. In a large cluster,
// that watch costs more than all the other watches together.
func (r *apiRun) followPeers(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-r.servicesChanged:
			if r.needsPeers() {
				r.watchPeersWhileNeeded(ctx)
			}
		}
	}
}

func (r *apiRun) watchPeersWhileNeeded(ctx context.Context) {
	r.log.Info("Watching all Nodes, because one of these needs them: an external or load-balancer IP, a node selector, outlier detection or --metrics-scrape-address")
	watchCtx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	group.Go(func() { r.peerWatcher().run(watchCtx) })
	r.awaitNoNeed(ctx)
	cancel()
	group.Wait()
	if ctx.Err() == nil {
		r.log.Info("No longer watching all Nodes")
		r.peers.forgetNodes()
	}
}

// awaitNoNeed returns when the other Nodes have not been needed for peerIdleTimeout, or ctx ends.
func (r *apiRun) awaitNoNeed(ctx context.Context) {
	var expired <-chan time.Time
	for {
		if r.needsPeers() {
			expired = nil
		} else if expired == nil {
			expired = time.After(r.peerIdleTimeout)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.servicesChanged:
		case <-expired:
			if !r.needsPeers() {
				return
			}
		}
	}
}

// awaitPeers waits up to peerWait for the list of the other Nodes, if allPeers is set or a Service needs the
// nodes' addresses. It returns false if ctx ends first.
func (r *apiRun) awaitPeers(ctx context.Context) bool {
	deadline := time.After(r.peerWait)
	for (r.allPeers || r.store.NeedsNodeAddresses()) && !r.store.Peers().Known {
		select {
		case <-ctx.Done():
			return false
		case <-r.progress:
		case <-deadline:
			r.log.Warn("Syncing before the other Nodes are listed; new external and load-balancer IPs are not programmed until the list arrives")
			return true
		}
	}
	return true
}

func (r *apiRun) peerWatcher() *watcher[*peerNode, peer] {
	var nodes map[cluster.Name]*peer
	publish := func() {
		r.peers.setNodes(nodes)
		r.progress.Raise()
	}
	// latest keeps the previous version of a Node that has lost all its addresses. A fault of the cloud
	// controller can cause that loss while the machine still has the addresses.
	latest := func(name cluster.Name, node *peer) *peer {
		if last := nodes[name]; last != nil && len(node.addrs) == 0 {
			return last
		}
		return node
	}
	return &watcher[*peerNode, peer]{
		client:    r.peerClient(),
		outage:    r.outage,
		resource:  "nodes",
		newObject: func() *peerNode { return &peerNode{} },
		convert: func(node *peerNode) *peer {
			if node.Name == r.cfg.NodeName {
				return nil
			}
			return convertPeer(node.node())
		},
		set: func(name cluster.Name, node *peer) {
			// Nearly every update is a heartbeat, and must not cost a pass over all nodes.
			last := nodes[name]
			node = latest(name, node)
			if last == nil || !last.equal(node) {
				nodes[name] = node
				publish()
			}
		},
		remove: func(name cluster.Name) {
			if nodes[name] != nil {
				delete(nodes, name)
				publish()
			}
		},
		replace: func(all map[cluster.Name]*peer) {
			for name, node := range all {
				all[name] = latest(name, node)
			}
			nodes = all
			publish()
		},
	}
}

// apiService is the Service whose endpoints are the API servers.
var apiService = cluster.Name{Namespace: corev1.NamespaceDefault, Name: "kubernetes"}

// noteAPIEndpoints records the endpoints of apiService, up to maxServerAddrs, as addresses of the API server. It is
// called after every slice update, and returns at once if the slices of apiService are unchanged.
func (r *apiRun) noteAPIEndpoints() {
	_, owned := r.store.Service(apiService)
	if slices.Equal(owned, r.apiSlices) {
		return
	}
	r.apiSlices = owned
	var servers []netip.AddrPort
	for _, slice := range owned {
		for _, port := range slice.Ports {
			for _, endpoint := range slice.Endpoints[:min(len(slice.Endpoints), maxServerAddrs-len(servers))] {
				servers = append(servers, netip.AddrPortFrom(endpoint.Addr, port.Port))
			}
		}
	}
	r.peers.setServers(fromEndpoints, servers...)
}
