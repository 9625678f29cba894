package source

import (
	"context"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// maxServerAddrs limits how many API server addresses are kept from one origin, and how many former addresses
// are kept.
const maxServerAddrs = 256

// peerSet gathers the addresses of the other nodes and of the API server, and writes them to the store as
// Peers. The API server is tracked on its own, because it may run on a machine that is not a Node. Binding its
// address would cut the proxy off from the API server, and so from the update that corrects the mistake.
type peerSet struct {
	lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	// nodeGrace and serverGrace say how long an address is kept after it disappears. A deleted Node could not
	// register again if a control-plane node bound its address. An API server disappears from DNS and from its
	// Service's endpoints while it restarts.
	nodeGrace, serverGrace time.Duration

	mu      sync.Mutex
	store   *cluster.Store // nil while there is no Run
	nodes   graceSet[netip.Addr]
	current cluster.Peers // the fields of Peers that have no grace period
	servers graceSet[netip.AddrPort]
	origins map[serverOrigin][]netip.AddrPort
}

// serverOrigin is where some of the API server's addresses were learned.
type serverOrigin uint8

const (
	fromURL       serverOrigin = iota // the kubeconfig's server
	fromProxy                         // an HTTP proxy in front of the server
	fromDial                          // the latest attempt to connect
	fromEndpoints                     // the Service default/kubernetes
)

func newPeerSet() *peerSet {
	return &peerSet{
		lookup:      net.DefaultResolver.LookupNetIP,
		nodeGrace:   30 * time.Second,
		serverGrace: 5 * time.Minute,
		origins:     map[serverOrigin][]netip.AddrPort{},
	}
}

// publishTo sets the store that receives the peers. A nil store stops the updates.
func (p *peerSet) publishTo(store *cluster.Store) { p.update(func() { p.store = store }) }

func (p *peerSet) setNodes(nodes map[cluster.Name]*peer) {
	var addrs []netip.Addr
	current := cluster.Peers{Known: true, Kubelets: make(map[string]netip.AddrPort, len(nodes))}
	for name, node := range nodes {
		addrs = append(addrs, node.addrs...)
		if node.kubelet.IsValid() {
			current.Kubelets[name.Name] = node.kubelet
		}
		current.Sources = append(current.Sources, node.sources...)
		current.PodCIDRs = append(current.PodCIDRs, node.podCIDRs...)
	}
	sortSources(&current)
	p.update(func() {
		p.current = current
		if p.nodes.set(addrs, p.nodeGrace, math.MaxInt) {
			time.AfterFunc(p.nodeGrace, p.refresh)
		}
	})
}

func (p *peerSet) forgetNodes() {
	p.update(func() {
		p.current = cluster.Peers{}
		p.nodes = nil
	})
}

func (p *peerSet) setServers(origin serverOrigin, addrs ...netip.AddrPort) {
	p.update(func() {
		p.origins[origin] = addrs[:min(len(addrs), maxServerAddrs)]
		if p.servers.set(slices.Concat(slices.Collect(maps.Values(p.origins))...), p.serverGrace, maxServerAddrs) {
			time.AfterFunc(p.serverGrace, p.refresh)
		}
	})
}

// resolve looks up hostPort and records its addresses, up to maxServerAddrs, under origin. If the lookup fails, the
// previous addresses stay.
func (p *peerSet) resolve(ctx context.Context, origin serverOrigin, hostPort string, timeout time.Duration) error {
	host, portText, err := net.SplitHostPort(hostPort)
	if err != nil {
		return err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	addrs, err := p.lookup(ctx, "ip", host)
	if err != nil {
		return err
	}
	servers := make([]netip.AddrPort, len(addrs))
	for i, addr := range addrs {
		servers[i] = netip.AddrPortFrom(addr.Unmap().WithZone(""), uint16(port))
	}
	p.setServers(origin, servers...)
	return nil
}

func (p *peerSet) refresh() { p.update(func() {}) }

// update calls change with p.mu held. It then builds the Peers, and writes them to the store if there is a store and
// it holds other Peers.
func (p *peerSet) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	peers := p.current
	peers.Addrs = map[netip.Addr]struct{}{}
	peers.APIServer = p.servers.all()
	slices.SortFunc(peers.APIServer, netip.AddrPort.Compare)
	for _, server := range peers.APIServer {
		peers.Addrs[server.Addr()] = struct{}{}
	}
	for _, addr := range p.nodes.all() {
		peers.Addrs[addr] = struct{}{}
	}
	if p.store != nil {
		storePeers(p.store, peers)
	}
}

// graceSet is a set that keeps a removed key for a grace period. It maps a removed key to the end of that
// period, and a current key to the zero time.
type graceSet[K comparable] map[K]time.Time

// set replaces the current keys, and keeps up to limit removed keys. It reports whether a new grace period
// began.
func (s *graceSet[K]) set(current []K, grace time.Duration, limit int) (began bool) {
	next := make(graceSet[K], len(current))
	for _, key := range current {
		next[key] = time.Time{}
	}
	for key, until := range *s {
		if _, stays := next[key]; stays || limit == 0 {
			continue
		}
		if until.IsZero() {
			until = time.Now().Add(grace)
			began = true
		}
		next[key] = until
		limit--
	}
	*s = next
	return began
}

// all drops the keys whose grace period is over, and returns the rest.
func (s *graceSet[K]) all() []K {
	maps.DeleteFunc(*s, func(_ K, until time.Time) bool { return !until.IsZero() && !time.Now().Before(until) })
	return slices.Collect(maps.Keys(*s))
}
