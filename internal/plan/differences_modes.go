package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/internal/cluster"
)

// This file has the differences from kube-proxy's iptables and nftables modes that its IPVS mode does not share.

// localPoliciesInOtherModes is short, because those modes follow the Service API on Local policies, as we do.
func (s *survey) localPoliciesInOtherModes(service *cluster.Service, plan *Plan) (texts []string) {
	if len(plan.Frontends) == 0 || !service.ExternalLocal || !isExposed(service, plan) {
		return nil
	}
	where, anywhere := s.nodesWithoutEndpoint(plan)
	knowsPods := s.knowsPods(service)
	if anywhere && !knowsPods && !isAllDirect(service, plan) {
		texts = append(texts, fmt.Sprintf("externalTrafficPolicy is Local: %s, outside clients are masqueraded to other nodes, and no longer dropped, until clusterCIDR is set", where))
	}
	switch {
	case service.InternalLocal:
		texts = append(texts, "both traffic policies are Local: at its NodePorts and external addresses, pods and nodes reach only their own node's endpoints, and no longer all")
	case knowsPods && !s.kubeProxyKnowsPods(service):
		texts = append(texts, "externalTrafficPolicy is Local: pods reach all its endpoints, and no longer only their own node's")
	}
	return texts
}

// kubeProxyKnowsPods reports whether kube-proxy can tell pods from outside clients in each of the Service's families.
func (s *survey) kubeProxyKnowsPods(service *cluster.Service) bool {
	local := s.node.DetectLocal
	if local.Mode != config.ClusterCIDR {
		return true
	}
	return !slices.ContainsFunc(service.ClusterIPs, func(addr netip.Addr) bool { return len(ofFamily(local.ClusterCIDRs, addr.Is6())) == 0 })
}
