package check

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// pods adds findings on how the proxy tells pods from other clients. Detection by interface gets one finding. Otherwise each
// IP family that has Services gets a finding.
func (r *report) pods(detect config.DetectLocal, store *cluster.Store) {
	const subject = "pods"
	if detect.Interface != "" {
		r.ok(subject, fmt.Sprintf("known by %s %s", detect.Mode, detect.Interface))
		return
	}
	var podCIDRs []netip.Prefix
	if node := store.Node(); node != nil {
		podCIDRs = node.PodCIDRs
	}
	for _, family := range []struct {
		name string
		has  func(netip.Addr) bool
	}{{"IPv4", netip.Addr.Is4}, {"IPv6", netip.Addr.Is6}} {
		if !slices.ContainsFunc(store.Services(), func(s *cluster.Service) bool { return slices.ContainsFunc(s.ClusterIPs, family.has) }) {
			continue
		}
		inFamily := func(p netip.Prefix) bool { return family.has(p.Addr()) }
		ofCluster := slices.IndexFunc(detect.ClusterCIDRs, inFamily)
		ofNode := slices.IndexFunc(podCIDRs, inFamily)
		switch {
		case ofCluster >= 0:
			r.ok(subject, fmt.Sprintf("known by clusterCIDR %s", detect.ClusterCIDRs[ofCluster]))
		case ofNode >= 0 && detect.Mode == config.NodeCIDR:
			r.ok(subject, fmt.Sprintf("known by the Node's podCIDR %s", podCIDRs[ofNode]))
		case ofNode >= 0:
			r.ok(subject, fmt.Sprintf("clusterCIDR has no %s range, so the Node's podCIDR %s is used to recognise pods for externalTrafficPolicy: Local",
				family.name, podCIDRs[ofNode]))
		default:
			fix := "set clusterCIDR to the pods' range, or detectLocalMode to InterfaceNamePrefix or BridgeInterface"
			if detect.Mode == config.NodeCIDR {
				fix = "set detectLocalMode to ClusterCIDR with a clusterCIDR, or to InterfaceNamePrefix or BridgeInterface"
			}
			r.warn(subject, fmt.Sprintf("%s pods cannot be told from other clients, because the Node has no podCIDR of that family. If a Service has externalTrafficPolicy: Local and no endpoint on this node, "+
				"outside clients are masqueraded and sent to other nodes, and not dropped. To fix this, %s", family.name, fix))
		}
	}
}

// podsKnown reports whether the proxy can tell pods from other clients in every IP family that has Services.
// Without Services, one family is enough. store is nil if the cluster could not be read.
func podsKnown(detect config.DetectLocal, store *cluster.Store) bool {
	node := plan.Node{Options: plan.Options{DetectLocal: detect}}
	var services []*cluster.Service
	if store != nil {
		services = store.Services()
		if object := store.Node(); object != nil {
			node.Object = *object
		}
	}
	for _, service := range services {
		if slices.ContainsFunc(service.ClusterIPs, func(addr netip.Addr) bool { return !node.KnowsPods(addr.Is6()) }) {
			return false
		}
	}
	return node.KnowsPods(false) || node.KnowsPods(true)
}
