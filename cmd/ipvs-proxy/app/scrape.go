package app

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// clusterClients decides who may read the metrics on --metrics-scrape-address: this node, the other
// nodes and the pods. A client that is not known to be one of them is refused.
type clusterClients struct {
	nodeName     string
	clusterCIDRs []netip.Prefix
	store        *cluster.Store
	isRoutedPod  func(netip.Addr) bool
	pods         *podEndpoints
}

// podEndpoints caches the pods' addresses. Finding them walks all EndpointSlices, so walks limits how often a
// request can cause that.
type podEndpoints struct {
	mu    sync.Mutex
	walks *rate.Limiter
	addrs sets.Set[netip.Addr]
}

func newPodEndpoints() *podEndpoints {
	return &podEndpoints{walks: rate.NewLimiter(rate.Every(5*time.Second), 3)}
}

// only passes the cluster's own clients on to next, and answers all other clients with 403.
func (c clusterClients) only(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		client, err := netip.ParseAddrPort(request.RemoteAddr)
		if err == nil && (cameFromListenAddress(request, client.Addr()) || c.contains(client.Addr())) {
			next.ServeHTTP(w, request)
			return
		}
		http.Error(w, fmt.Sprintf("%s is not a node or pod that this proxy knows; if it is a pod, add it to a Service that is not headless, or set clusterCIDR",
			client.Addr()), http.StatusForbidden)
	})
}

// cameFromListenAddress reports whether the client has the address that it connected to, and so is this node. That
// works even while the API server is out of reach.
func cameFromListenAddress(request *http.Request, client netip.Addr) bool {
	local, ok := request.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return ok && local.AddrPort().Addr().Unmap() == client
}

func (c clusterClients) contains(addr netip.Addr) bool {
	return addr.IsLoopback() || anyContains(c.clusterCIDRs, addr) || c.belongsToNode(addr) || c.isRoutedPod(addr) || c.isPodEndpoint(addr)
}

// belongsToNode reports whether addr is in a Node's pod range or is a Node's own address, to which a CNI may
// masquerade its pods. It does not use Peers.Addrs, which also holds the API server's load balancer and any HTTP
// proxy on the way there.
func (c clusterClients) belongsToNode(addr netip.Addr) bool {
	peers := c.store.Peers()
	if slices.Contains(peers.Sources, addr) || anyContains(peers.PodCIDRs, addr) {
		return true
	}
	node := c.store.Node()
	return node != nil && (slices.Contains(node.Addrs, addr) || slices.Contains(node.Annotated, addr) || anyContains(node.PodCIDRs, addr))
}

func (c clusterClients) isPodEndpoint(addr netip.Addr) bool {
	c.pods.mu.Lock()
	defer c.pods.mu.Unlock()
	if c.pods.walks.Allow() {
		c.pods.addrs = c.findPodEndpoints()
	}
	return c.pods.addrs.Has(addr)
}

// findPodEndpoints returns the addresses of the endpoints that name both a pod and one of the cluster's nodes.
// Other endpoints are often outside hosts, or pods of another cluster.
func (c clusterClients) findPodEndpoints() sets.Set[netip.Addr] {
	found := sets.New[netip.Addr]()
	otherNodes := c.store.Peers().Kubelets
	for _, slice := range c.store.Slices() {
		for i := range slice.Endpoints {
			endpoint := &slice.Endpoints[i]
			if endpoint.Pod != "" && (endpoint.Node == c.nodeName || otherNodes[endpoint.Node].IsValid()) {
				found.Insert(endpoint.Addr)
			}
		}
	}
	return found
}

func anyContains(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}
