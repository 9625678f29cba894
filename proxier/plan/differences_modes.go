package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// This file has the differences from kube-proxy's iptables and nftables modes that its IPVS mode does not share.

// localPoliciesInOtherModes lists how the Service's Local traffic policies will behave differently than in kube-proxy's
// iptables or nftables mode. There are few cases, because those modes follow the Service API, as we do.
func (s *survey) localPoliciesInOtherModes(service *cluster.Service, plan *Plan) (texts []string) {
	if len(plan.Frontends) == 0 || !service.ExternalLocal || !isExposed(service, plan) {
		return nil
	}
	where, anywhere := s.nodesWithoutEndpoint(plan)
	knowsPods := s.knowsPods(service)
	if anywhere && !knowsPods && !overridesExternalLocal(service, plan) {
		texts = append(texts, fmt.Sprintf("externalTrafficPolicy is Local: %s, outside clients will be masqueraded and sent to other nodes instead of dropped; set clusterCIDR to drop them", where))
	}
	switch {
	case service.InternalLocal:
		texts = append(texts, "both traffic policies are Local: pods and nodes that connect to a NodePort or an external address will reach only the endpoints on their own node, not all endpoints")
	case knowsPods && !s.kubeProxyKnowsPods(service):
		texts = append(texts, "externalTrafficPolicy is Local: pods will reach all endpoints, not only the endpoints on their own node")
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

// CommonDifferences lists what works in kube-proxy's iptables or nftables mode but not under IPVS, for whole classes of
// Services. The cluster's objects do not show whether any client depends on these behaviours.
func CommonDifferences(mode config.Mode, services []Input, options Options) []string {
	if mode == config.ModeIPVS {
		return nil
	}
	texts := []string{"clients with a fixed source port (as for NFS, SIP or syslog) can reach an endpoint through only one address at a time: " +
		"if such a client uses two Services, or a Service and the pod's address, only one of the connections gets replies"}
	if slices.ContainsFunc(services, func(in Input) bool { return in.Service.HasExternalAddr() }) {
		texts = append(texts, "pods and nodes will not be able to ping an external or load-balancer IP, or reach a port on it that no Service declares; this does not apply if the IP is a node's address")
	}
	if mode == config.ModeIPTables && options.LocalhostNodePorts && slices.ContainsFunc(services, hasNodePortBesidesTCP) {
		texts = append(texts, "on 127.0.0.1, UDP and SCTP NodePorts will no longer be served")
	}
	return texts
}

func hasNodePortBesidesTCP(in Input) bool {
	return slices.ContainsFunc(in.Service.Ports, func(port cluster.ServicePort) bool { return port.NodePort != 0 && port.Protocol != ipvs.TCP })
}
