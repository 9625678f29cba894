package plan

import (
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// This file tells the dump, the explanation and the metrics how pools and frontends belong together.
// Nothing here decides what is written to the kernel.

// PoolUse is a pool, with the fraction of a frontend's new connections that it gets. That is 0 for a retired pool.
type PoolUse struct {
	*Frontend
	Fraction float64
}

// PoolsByFrontend returns, by a frontend's key, the pools that may have its connections. The retired pools come last.
func (p *Plan) PoolsByFrontend() map[ipvs.Key][]PoolUse {
	if len(p.Pools) == 0 {
		return nil
	}
	byKey := map[ipvs.Key]*Frontend{}
	uses := map[ipvs.Key][]PoolUse{}
	for f := range p.VirtualServers { // yields a pool before the frontends that choose it
		switch {
		case f.Retired():
			for _, served := range f.Pool.Serves {
				uses[served] = append(uses[served], PoolUse{Frontend: f})
			}
		case f.Pool != nil:
			byKey[f.Key] = f
		case f.Choice != nil:
			for _, share := range f.Choice.Shares {
				uses[f.Key] = append(uses[f.Key], PoolUse{byKey[share.Pool], share.Fraction})
			}
		}
	}
	return uses
}

// RealServerFor returns the address that an endpoint has as a real server of f. For port ranges, its port is 0.
func (f *Frontend) RealServerFor(endpoint netip.AddrPort) netip.AddrPort {
	if f.Port.Name == RangesPortName {
		return netip.AddrPortFrom(endpoint.Addr(), 0)
	}
	return endpoint
}

// JoinsPorts reports whether f is the pool that serves a Service's declared ports together with its ranges (ranges_affinity.go).
func (f *Frontend) JoinsPorts() bool {
	return f.Pool != nil && f.Port.Name == RangesPortName && f.Settings.Flags&ipvs.Persistent != 0
}

// HoldsSharesInPools reports whether a Service has shares, and a node draws a group for each new connection that it forwards by NAT.
func HoldsSharesInPools(service *cluster.Service, node *Node) bool {
	p := planner{service: service, node: node}
	return hasShares(service.Balancing.Weights) && p.whyNoGroups() == ""
}

// WithoutPoolFlag returns a virtual server's settings without the flag that only marks it as a pool of ours.
func WithoutPoolFlag(key ipvs.Key, settings ipvs.Settings) ipvs.Settings {
	if IsPool(key, settings) {
		settings.Flags &^= poolFlag
	}
	return settings
}
