package node

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// LacksNFTables reports whether the kernel has no nftables at all.
func (k *Kernel) LacksNFTables() bool {
	_, err := k.Rules.Leftovers()
	return err != nil && unlessAbsent(err) == nil
}

// ServiceFamilies returns the IP families in which the ipsets hold a ClusterIP. It does not read kube-ipvs0,
// because kube-proxy's nftables mode deletes that device as it starts.
func (k *Kernel) ServiceFamilies() ([]corev1.IPFamily, error) {
	var families []corev1.IPFamily
	for _, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
		entries, err := k.entries(kubeproxy.SetID{Kind: kubeproxy.ClusterIP, IPv6: family == corev1.IPv6Protocol})
		if err != nil {
			return nil, err
		}
		if len(entries) > 0 {
			families = append(families, family)
		}
	}
	return families, nil
}

// HandBackToOtherMode gives the node to kube-proxy's iptables or nftables mode, which use none of our objects. It first
// removes our rules, so that kube-proxy's rules get every new connection. The connections that IPVS forwards then get the
// drain timeout to end, and after that RemoveAll removes the remaining objects.
func (k *Kernel) HandBackToOtherMode(ctx context.Context) error {
	ours, servers, err := k.ourVirtualServers()
	if err != nil {
		return err
	}
	if err := k.RemoveOwn(); err != nil {
		return err
	}
	// Delete the UDP flows to a Service address that have no DNAT. Such a flow began while our rules hid it from
	// kube-proxy's rules, and would stay untranslated once IPVS is gone.
	untranslated := func(flow conntrack.Flow) bool {
		return flow.Backend == flow.Destination && ours.covers(ipvs.Key{Protocol: ipvs.UDP, Addr: flow.Destination})
	}
	for _, ipv6 := range []bool{false, true} {
		if _, err := k.Flows.Delete(ctx, conntrack.Filter{Protocol: uint8(ipvs.UDP), IPv6: ipv6}, untranslated); err != nil {
			return err
		}
	}
	if len(servers) > 0 && !wait.Sleep(ctx, k.Config.DrainTimeout) {
		return fmt.Errorf("the virtual servers are left; run hand-back again: %w", ctx.Err())
	}
	return RemoveAll(k.Config)
}
