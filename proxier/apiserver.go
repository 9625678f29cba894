package proxier

import (
	"errors"
	"maps"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// freeAPIServer removes what an earlier proxy has written for a Service that uses the API server's own address and port.
// It also unbinds that address from kube-ipvs0. It skips an address and port that the ipsets list as a ClusterIP.
// This is the only write before the cluster has been listed: those objects may be what keeps us from reaching the API server.
func (o *sharedObjects) freeAPIServer(addrs []netip.AddrPort) {
	for _, addr := range addrs {
		key := ipvs.Key{Addr: addr, Protocol: ipvs.TCP}
		inSet := func(kind kubeproxy.SetKind) bool {
			m := kubeproxy.EntryFor(kind, key)
			return o.sets.byID[m.Set] != nil && o.sets.has(m)
		}
		taken := o.servers.byKey[key] != nil && slices.ContainsFunc([]kubeproxy.SetKind{kubeproxy.LoadBalancer, kubeproxy.ExternalIP, kubeproxy.ExternalIPLocal}, inSet)
		bound := o.addresses.state(addr.Addr()) != absent
		if inSet(kubeproxy.ClusterIP) || !taken && !bound { // the API server's own ClusterIP must stay
			continue
		}
		o.report.Log.Warn("A Service uses the API server's address; removing the address from that Service so that the proxy can reach the API server", zap.Stringer("address", addr))
		r := &round{}
		if bound {
			o.freeAddress(r, addr.Addr())
		}
		if taken {
			o.report.Failed(metrics.IPVS, o.freePort(r, key))
		}
		o.report.failures(r, o.lacking)
	}
}

func (o *sharedObjects) freeAddress(r *round, addr netip.Addr) {
	routes := slices.DeleteFunc(slices.Collect(maps.Keys(o.routes.records)), func(route ipvs.SourceRoute) bool { return route.Addr != addr })
	if o.routes.write(r, routes, absent) {
		o.addresses.write(r, []netip.Addr{addr}, absent)
	}
}

// freePort removes the virtual server for key, its nftables elements, and the ipset entry that enforces its source ranges.
func (o *sharedObjects) freePort(r *round, key ipvs.Key) error {
	elements, err := o.kernel.Rules.Elements(o.ipv6)
	if err != nil {
		return err
	}
	if err := errors.Join(slices.Concat(
		o.kernel.IPVS.Apply([]ipvs.Op{{Verb: ipvs.DeleteVirtual, Key: key}}),
		o.kernel.Rules.Remove(slices.DeleteFunc(elements, func(e netfilter.Element) bool { return e.Key != key })))...); err != nil {
		return err
	}
	o.servers.remove(o.servers.byKey[key])
	if guard := kubeproxy.EntryFor(kubeproxy.Guarded, key); o.sets.has(guard) {
		o.sets.byID[guard.Set].write(r, []ipset.Entry{guard.Entry}, absent)
	}
	return nil
}
