package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// claims finds the virtual servers that several Services want. Under kube-proxy, the Service that was synced last gets
// such a virtual server.
type claims struct {
	byKey     map[ipvs.Key][]Claim
	nodePorts map[ipvs.Key]*cluster.Service // keyed by nodePortKey
}

// ofKind has a placeholder frontend for each Kind. Claims use these, because a pointer to the real frontend would keep
// its whole plan in memory.
var ofKind = [...]Frontend{{Kind: ClusterIP}, {Kind: NodePort}, {Kind: LoadBalancer}, {Kind: ExternalIP}}

func nodePortKey(port uint16, protocol ipvs.Protocol) ipvs.Key {
	return ipvs.Key{Addr: netip.AddrPortFrom(netip.Addr{}, port), Protocol: protocol}
}

func (c *claims) add(service *cluster.Service, frontends []Frontend) {
	if c.byKey == nil {
		c.byKey = map[ipvs.Key][]Claim{}
		c.nodePorts = map[ipvs.Key]*cluster.Service{}
	}
	for i := range frontends {
		f := &frontends[i]
		if f.Kind != NodePort {
			c.byKey[f.Key] = append(c.byKey[f.Key], Claim{service, &ofKind[f.Kind]})
		}
		if f.Port.NodePort != 0 {
			c.nodePorts[nodePortKey(f.Port.NodePort, f.Port.Protocol)] = service
		}
	}
}

// conflicts returns up to two differences for each Service: one for the contested virtual servers that the Service
// loses, and one for those that it wins.
func (c *claims) conflicts(servesNodePorts func(netip.Addr) bool) []Difference {
	contested := map[ipvs.Key][]Claim{}
	for key, rivals := range c.byKey {
		addr := key.Addr.Addr()
		owner := c.nodePorts[nodePortKey(key.Addr.Port(), key.Protocol)]
		if owner != nil && owner.HasFamily(addr.Is6()) && servesNodePorts(addr) {
			rivals = append(slices.DeleteFunc(rivals, func(rival Claim) bool { return rival.Service == owner }), Claim{owner, &ofKind[NodePort]})
		}
		if len(rivals) > 1 {
			contested[key] = rivals
		}
	}

	type outcome struct {
		service cluster.Name
		wins    bool
	}
	type example struct {
		key   ipvs.Key
		rival cluster.Name
		keys  int
	}
	var order []outcome
	examples := map[outcome]*example{}
	note := func(o outcome, key ipvs.Key, rival Claim) {
		if examples[o] == nil {
			order = append(order, o)
			examples[o] = &example{key: key, rival: rival.Service.Name}
		}
		examples[o].keys++
	}
	for _, key := range slices.SortedFunc(maps.Keys(contested), ipvs.Key.Compare) {
		rivals := contested[key]
		slices.SortFunc(rivals, func(a, b Claim) int {
			if a.Beats(b) {
				return -1
			}
			return 1
		})
		note(outcome{rivals[0].Service.Name, true}, key, rivals[1])
		for _, loser := range rivals[1:] {
			note(outcome{loser.Service.Name, false}, key, rivals[0])
		}
	}

	all := make([]Difference, len(order))
	for i, o := range order {
		format := "will not get %s%s, because %s also claims it and has priority"
		e := examples[o]
		if o.wins {
			format = "will get %s%s, although %s also claims it"
		}
		all[i] = Difference{o.service, fmt.Sprintf(format, e.key, andMore(e.keys), e.rival)}
	}
	return all
}
