package dump

import (
	"context"
	"net/netip"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// podsAt returns NAMESPACE/NAME for each of the addresses at which the EndpointSlices list exactly one pod.
// Several pods have one address if they are on the host network.
func podsAt(store *cluster.Store, addrs []netip.Addr) map[netip.Addr]string {
	asked := sets.New(addrs...)
	shared := sets.New[netip.Addr]()
	pods := map[netip.Addr]string{}
	for _, slice := range store.Slices() {
		for _, endpoint := range slice.Endpoints {
			if endpoint.Pod == "" || !asked.Has(endpoint.Addr) {
				continue
			}
			pod := slice.Name.Namespace + "/" + endpoint.Pod
			if other, found := pods[endpoint.Addr]; found && other != pod {
				shared.Insert(endpoint.Addr)
			}
			pods[endpoint.Addr] = pod
		}
	}
	for addr := range shared {
		delete(pods, addr)
	}
	return pods
}

// findPods is podsAt for the store that the dump has listed, or else for the running proxy's. Without either, it finds no pod.
func (c *command) findPods(ctx context.Context, addrs []netip.Addr) (pods map[netip.Addr]string) {
	switch {
	case len(addrs) == 0:
	case c.store != nil:
		pods = podsAt(c.store, addrs)
	case c.proxyView != nil:
		c.noProxyView = c.proxy.exchange(ctx, request{PodsAt: addrs}, func(m *message) error {
			pods = m.Pods
			return nil
		})
	}
	return pods
}
