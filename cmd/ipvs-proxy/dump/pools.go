package dump

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file has what the dump says about port ranges and shares. Their real servers are in pools: virtual servers that
// match a packet's mark, and have no address of their own (plan/pools.go).

// claimsAt returns the frontends that a packet to an address and port may be for: the one with that key, and the one with
// that port in its ranges. For a pool's key, or its nftables element's key, it returns the pool.
func (n *names) claimsAt(key ipvs.Key) (claims []claim) {
	if key.Fwmark != 0 {
		key = ipvs.MarkKey(key.Fwmark, key.Addr.Addr().Is6())
	}
	if winner, found := n.winners[key]; found {
		claims = append(claims, winner)
	}
	for _, ranged := range n.withRanges[key.Addr.Addr()] {
		if f := ranged.Frontend; f.Key != key && f.Key.Protocol == key.Protocol && f.Serves(key.Addr.Port()) {
			claims = append(claims, ranged)
		}
	}
	return claims
}

// indexPorts records the ports of a frontend that its key does not show.
func (n *names) indexPorts(c claim) {
	f := c.Frontend
	addr := f.Key.Addr.Addr()
	if len(f.Ranges) > 0 {
		n.withRanges[addr] = append(n.withRanges[addr], c)
	}
	if f.TargetPort != 0 {
		translated := ipvs.Key{Addr: netip.AddrPortFrom(addr, f.TargetPort), Protocol: f.Key.Protocol}
		n.byTargetPort[translated] = append(n.byTargetPort[translated], c)
	}
}

// admitsFrontend is admitsAddr for all ports of a frontend.
func (f filter) admitsFrontend(frontend *plan.Frontend) bool {
	return f.admitsAddr(frontend.Key.Addr) || f.addr.Addr() == frontend.Key.Addr.Addr() && frontend.Serves(f.addr.Port())
}

// admitsKey reports whether the filter's address leads to a virtual server, or to a frontend that it serves as a pool.
func (n *names) admitsKey(f filter, key ipvs.Key) bool {
	switch frontend := n.winners[key].Frontend; {
	case frontend == nil:
		return f.admitsAddr(key.Addr)
	case frontend.Pool == nil:
		return f.admitsFrontend(frontend)
	default:
		return !f.addr.IsValid() || slices.ContainsFunc(frontend.Pool.Serves, func(served ipvs.Key) bool { return n.admitsKey(f, served) })
	}
}

// compareKeys orders virtual servers by address. The pools follow the first frontend that they serve, in the plan's order.
func (n *names) compareKeys(a, b ipvs.Key) int {
	place := func(key ipvs.Key) ipvs.Key {
		if pool := n.winners[key]; pool.pool() != nil && len(pool.pool().Serves) > 0 {
			key = pool.pool().Serves[0]
			key.Fwmark = uint32(pool.indexAmongPools() + 1)
		}
		return key
	}
	return place(a).Compare(place(b))
}

// pool returns nil unless the claim is for a pool.
func (c claim) pool() *plan.Pool {
	if c.Frontend == nil {
		return nil
	}
	return c.Frontend.Pool
}

// siblings returns the pools of the first frontend that a pool serves. They include that pool, unless it serves none.
func (c claim) siblings() []plan.PoolUse {
	if c.pool() == nil || len(c.pool().Serves) == 0 {
		return nil
	}
	return c.service.pools[c.pool().Serves[0]]
}

func (c claim) indexAmongPools() int {
	return slices.IndexFunc(c.siblings(), func(use plan.PoolUse) bool { return use.Frontend == c.Frontend })
}

// fraction returns the part of its frontends' new connections that a pool gets. It is 1 for any other virtual server.
func (c claim) fraction() float64 {
	if i := c.indexAmongPools(); i >= 0 {
		return c.siblings()[i].Fraction
	}
	return 1
}

func (c claim) portName() string {
	if c.Frontend.JoinsPorts() {
		return "all ports"
	}
	return c.Frontend.Port.Name
}

// poolRemarks returns the table's remarks on a pool, or on a frontend with ranges or pools.
func (c claim) poolRemarks() []string {
	switch f := c.Frontend; {
	case f.Retired():
		return []string{"gets no new connections of " + abridged(served(f.Pool))}
	case f.Pool != nil && c.fraction() < 1:
		return []string{explain.GroupShare(plan.PoolUse{Frontend: f, Fraction: c.fraction()}) + " of " + abridged(served(f.Pool))}
	case f.Pool != nil:
		return []string{"serves " + abridged(served(f.Pool))}
	case len(f.Ranges) > 0 && f.Choice != nil:
		return []string{abridged(explain.Ranges(f.Ranges)), "served by its pools"}
	case len(f.Ranges) > 0:
		return []string{abridged(explain.Ranges(f.Ranges))}
	case f.Choice != nil:
		return []string{"fallback for its pools"}
	default:
		return nil
	}
}

func (c claim) poolToJSON() *output.Pool {
	pool := c.pool()
	if pool == nil {
		return nil
	}
	return &output.Pool{Group: pool.Group, Share: c.fraction(), Serves: served(pool), Retired: pool.Retired}
}

// virtualServerName returns a key as text. For a pool, it adds what the pool is for.
func (n *names) virtualServerName(key ipvs.Key) string {
	switch pool := n.winners[key].pool(); {
	case pool == nil:
		return key.String()
	case n.winners[key].fraction() == 1 || pool.Retired:
		return fmt.Sprintf("%s (a pool for %s)", key, abridged(served(pool)))
	default:
		return fmt.Sprintf("%s (the pool of %s for %s)", key, explain.Group(pool), abridged(served(pool)))
	}
}

func served(pool *plan.Pool) []string {
	keys := make([]string, len(pool.Serves))
	for i, key := range pool.Serves {
		keys[i] = key.String()
	}
	return keys
}

// abridged joins the first few items, and counts the others.
func abridged(items []string) string {
	const shown = 2
	if len(items) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
	}
	return strings.Join(items, " and ")
}
