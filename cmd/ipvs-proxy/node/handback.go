package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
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

// HandBackToIPVSMode gives the node to kube-proxy's IPVS mode. Without our rules, the pools get no new connections.
// Their open connections get the drain timeout to end, and the pools are then deleted.
func (k *Kernel) HandBackToIPVSMode(ctx context.Context) error {
	if err := k.RemoveOwn(); err != nil {
		return err
	}
	deadline := time.Now().Add(k.Config.DrainTimeout)
	for {
		busy, err := k.deletePools(time.Now().After(deadline))
		if err != nil || !busy {
			return err
		}
		if !wait.Sleep(ctx, time.Second) {
			return fmt.Errorf("the virtual servers of port ranges and shares were not removed; run hand-back again: %w", ctx.Err())
		}
	}
}

// deletePools deletes the pools that have no established connection, or all pools. It reports whether some are left.
func (k *Kernel) deletePools(all bool) (left bool, err error) {
	servers, err := k.IPVS.VirtualServers()
	if err != nil {
		return false, err
	}
	var ops []ipvs.Op
	for _, server := range servers {
		if !plan.IsPool(server.Key, server.Settings) {
			continue
		}
		reals, err := k.IPVS.RealServers(server.Key)
		if err != nil {
			return false, err
		}
		if !all && slices.ContainsFunc(reals, func(r ipvs.RealServer) bool { return r.Active > 0 }) {
			left = true
		} else {
			ops = append(ops, ipvs.Op{Verb: ipvs.DeleteVirtual, Key: server.Key})
		}
	}
	return left, errors.Join(k.IPVS.Apply(ops)...)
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
		return fmt.Errorf("the virtual servers were not removed; run hand-back again: %w", ctx.Err())
	}
	return RemoveAll(k.Config)
}
