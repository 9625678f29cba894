package plan

import (
	"cmp"
	"math"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Foreign reports whether a virtual server that no Service wants is someone else's, and no orphan.
func Foreign(key ipvs.Key, excluded []netip.Prefix) bool {
	return key.Fwmark != 0 || anyContains(excluded, key.Addr.Addr())
}

// Claim is one Service's wish for a virtual server that another may want too.
type Claim struct {
	Service  *cluster.Service
	Frontend *Frontend
}

// Beats reports whether c wins over other, the same way on every node. An address
// that the cluster allocated beats a load balancer's, and that beats an external
// IP, which any tenant can name. Among equals the older Service wins.
func (c Claim) Beats(other Claim) bool {
	return cmp.Or(cmp.Compare(c.Frontend.Kind, other.Frontend.Kind), CompareAge(c.Service, other.Service)) < 0
}

// CompareAge puts the older Service first, and those of one age in the order of their names.
// One without a time of creation is the youngest.
func CompareAge(a, b *cluster.Service) int {
	return cmp.Or(cmp.Compare(cmp.Or(a.Created, math.MaxInt64), cmp.Or(b.Created, math.MaxInt64)), a.Name.Compare(b.Name))
}
