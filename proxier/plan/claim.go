package plan

import (
	"cmp"
	"math"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Foreign reports whether a virtual server that no Service wants belongs to another program, and so must not be
// deleted. That is true if it matches by firewall mark, or if its address is in an excluded range.
func Foreign(key ipvs.Key, excluded []netip.Prefix) bool {
	return key.Fwmark != 0 || anyContains(excluded, key.Addr.Addr())
}

// Claim says that a Service wants a virtual server: the one with the key Frontend.Key. Frontend points into that
// Service's Plan. The zero Claim means that no Service wants the virtual server.
//
// Several Services can claim the same key, for example by naming the same external IP. Only the claim that beats all
// others is programmed. The order depends only on the cluster's objects, so nodes agree on the winner.
type Claim struct {
	Service  *cluster.Service
	Frontend *Frontend
}

// Beats reports whether c wins over other. An address that the cluster allocated (ClusterIP, NodePort) beats a load-balancer
// IP. A load-balancer IP beats an external IP, because any tenant can name an external IP. Between addresses of the same
// kind, the older Service wins. A ClusterIP beats a NodePort.
func (c Claim) Beats(other Claim) bool {
	return cmp.Or(cmp.Compare(c.Frontend.Kind, other.Frontend.Kind), CompareAge(c.Service, other.Service)) < 0
}

// CompareAge sorts the older Service first. Services of the same age are sorted by name. A Service without a creation
// time counts as the youngest.
func CompareAge(a, b *cluster.Service) int {
	return cmp.Or(cmp.Compare(cmp.Or(a.Created, math.MaxInt64), cmp.Or(b.Created, math.MaxInt64)), a.Name.Compare(b.Name))
}
