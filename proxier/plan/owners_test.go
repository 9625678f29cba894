package plan

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func TestOnlyBoundAddressesHaveAnOwner(t *testing.T) {
	shared := ipvs.Key{Addr: netip.MustParseAddrPort("203.0.113.1:80")}
	balancer := Claim{&cluster.Service{Created: 2}, &Frontend{Key: shared, Kind: LoadBalancer, Placement: Bound}}
	owners := OwnersOfAddresses(slices.Values([]Claim{
		{&cluster.Service{Created: 1}, &Frontend{Key: shared, Kind: ExternalIP, Placement: Bound}},
		balancer,
		{&cluster.Service{}, &Frontend{Key: ipvs.Key{Addr: netip.MustParseAddrPort("192.168.0.1:30080")}, Kind: NodePort, Placement: Own}},
		{&cluster.Service{}, &Frontend{Key: ipvs.MarkKey(poolBit, false), Placement: Bound, Pool: &Pool{}}},
	}))
	if len(owners) != 1 || owners[shared.Addr.Addr()] != balancer {
		t.Errorf("got the owners %v, want only the load balancer's claim", owners)
	}
}
