package source

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// maxAffinitySeconds is the longest session affinity that the API allows.
const maxAffinitySeconds = 86400

func (c *converter) service(in *corev1.Service) *cluster.Service {
	out := &cluster.Service{Name: c.name(&in.ObjectMeta), UID: string(in.UID), Skip: skipReason(in)}
	if !in.CreationTimestamp.IsZero() {
		out.Created = in.CreationTimestamp.Unix()
	}
	if out.Skip != 0 {
		return out
	}

	var bad problems
	spec := &in.Spec
	balanced := spec.Type == corev1.ServiceTypeLoadBalancer
	hasNodePorts := balanced || spec.Type == corev1.ServiceTypeNodePort
	if !hasNodePorts && spec.Type != corev1.ServiceTypeClusterIP && spec.Type != "" {
		bad.addf("type %.64q is not ClusterIP, NodePort, LoadBalancer or ExternalName", spec.Type)
	}

	out.ClusterIPs = clusterIPs(spec, &bad)
	out.ExternalIPs = c.externalIPs(spec.ExternalIPs, &bad)
	out.Ports = c.servicePorts(spec.Ports, hasNodePorts, &bad)
	out.AffinitySeconds = affinitySeconds(spec, &bad)
	out.Balancing = balancing(in.Annotations, &bad)
	dropWeightsThatNameItself(out, &bad)
	closeFamiliesWithoutRange(out, &bad)
	out.InternalLocal = isLocal("internalTrafficPolicy", string(ptr.Deref(spec.InternalTrafficPolicy, "")), &bad)
	if hasNodePorts || len(spec.ExternalIPs) > 0 {
		out.ExternalLocal = isLocal("externalTrafficPolicy", string(spec.ExternalTrafficPolicy), &bad)
	}
	if balanced {
		out.Ingress = ingress(in.Status.LoadBalancer.Ingress, &bad)
		out.SourceRanges = sourceRanges(spec.LoadBalancerSourceRanges, &bad)
		if out.ExternalLocal && spec.HealthCheckNodePort != 0 {
			out.HealthCheckPort, _ = bad.port("healthCheckNodePort", spec.HealthCheckNodePort)
		}
	}
	reportUnreadKeys(in.Annotations, in.Labels, &bad)
	out.Problems = bad
	return out
}

func skipReason(in *corev1.Service) cluster.Skip {
	_, otherProxy := in.Labels[labelProxyName]
	switch {
	case otherProxy:
		return cluster.SkipOtherProxy
	case in.Spec.Type == corev1.ServiceTypeExternalName:
		return cluster.SkipExternalName
	case in.Spec.ClusterIP == corev1.ClusterIPNone, slices.Contains(in.Spec.ClusterIPs, corev1.ClusterIPNone):
		return cluster.SkipHeadless
	}
	return 0
}

func clusterIPs(spec *corev1.ServiceSpec, bad *problems) []netip.Addr {
	texts := spec.ClusterIPs
	switch {
	case len(texts) == 0 && spec.ClusterIP == "":
		bad.addf("there is no clusterIP, and only an API server can allocate one: set spec.clusterIP")
	case len(texts) == 0:
		texts = []string{spec.ClusterIP}
	case spec.ClusterIP != "" && spec.ClusterIP != texts[0]:
		bad.addf("clusterIP %.64q differs from the first entry of clusterIPs, so only clusterIPs is used", spec.ClusterIP)
	}
	var addrs []netip.Addr
	for _, text := range texts {
		addr, ok := bad.addr("clusterIP", text)
		if !ok {
			continue
		}
		if slices.ContainsFunc(addrs, func(other netip.Addr) bool { return other.Is4() == addr.Is4() }) {
			bad.addf("clusterIP %.64q is ignored: the Service already has a ClusterIP of that IP family", text)
			continue
		}
		addrs = append(addrs, addr)
	}
	return addrs
}

func (c *converter) externalIPs(texts []string, bad *problems) []netip.Addr {
	if c.ignore.ExternalIPs && len(texts) > 0 {
		bad.addf("externalIPs are ignored, because the proxy's feature gate AllowServiceExternalIPs is false")
		return nil
	}
	var addrs []netip.Addr
	seen := sets.Set[netip.Addr]{}
	for _, text := range texts {
		if addr, ok := bad.addr("external IP", text); ok && !seen.Has(addr) {
			seen.Insert(addr)
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func (c *converter) servicePorts(in []corev1.ServicePort, hasNodePorts bool, bad *problems) []cluster.ServicePort {
	ports := slices.Grow([]cluster.ServicePort(nil), len(in))
	seen := sets.Set[cluster.ServicePort]{}
	for i := range in {
		number, numberOK := bad.port("port", in[i].Port)
		protocol, protocolOK := bad.protocol(in[i].Protocol)
		if !numberOK || !protocolOK {
			continue
		}
		key := cluster.ServicePort{Port: number, Protocol: protocol}
		if seen.Has(key) {
			bad.addf("port %d/%v is listed twice", number, protocol)
			continue
		}
		seen.Insert(key)
		port := cluster.ServicePort{Name: c.intern(in[i].Name), Port: number, Protocol: protocol}
		if hasNodePorts && in[i].NodePort != 0 {
			port.NodePort, _ = bad.port("nodePort", in[i].NodePort)
		}
		ports = append(ports, port)
	}
	return ports
}

func affinitySeconds(spec *corev1.ServiceSpec, bad *problems) uint32 {
	if spec.SessionAffinity != corev1.ServiceAffinityClientIP {
		if spec.SessionAffinity != corev1.ServiceAffinityNone && spec.SessionAffinity != "" {
			bad.addf("sessionAffinity %.64q is not None or ClientIP", spec.SessionAffinity)
		}
		return 0
	}
	if config := spec.SessionAffinityConfig; config != nil && config.ClientIP != nil && config.ClientIP.TimeoutSeconds != nil {
		seconds := *config.ClientIP.TimeoutSeconds
		if seconds >= 1 && seconds <= maxAffinitySeconds {
			return uint32(seconds)
		}
		bad.addf("session affinity timeout %d is not between 1 and %d", seconds, maxAffinitySeconds)
	}
	return uint32(corev1.DefaultClientIPServiceAffinitySeconds)
}

func isLocal(field, policy string, bad *problems) bool {
	if policy != "Local" && policy != "Cluster" && policy != "" {
		bad.addf("%s %.64q is not Cluster or Local", field, policy)
	}
	return policy == "Local"
}

func ingress(in []corev1.LoadBalancerIngress, bad *problems) []cluster.Ingress {
	var out []cluster.Ingress
	seen := sets.Set[netip.Addr]{}
	for _, entry := range in {
		if entry.IP == "" {
			continue
		}
		mode := ptr.Deref(entry.IPMode, corev1.LoadBalancerIPModeVIP)
		if mode != corev1.LoadBalancerIPModeVIP && mode != corev1.LoadBalancerIPModeProxy {
			bad.addf("ipMode %.64q is not VIP or Proxy", mode)
		}
		addr, ok := bad.addr("load-balancer IP", entry.IP)
		if ok && !seen.Has(addr) {
			seen.Insert(addr)
			out = append(out, cluster.Ingress{Addr: addr, Proxied: mode == corev1.LoadBalancerIPModeProxy})
		}
	}
	return out
}

func sourceRanges(texts []string, bad *problems) []netip.Prefix {
	var ranges []netip.Prefix
	seen := sets.Set[netip.Prefix]{}
	add := func(prefix netip.Prefix) {
		if !seen.Has(prefix) {
			seen.Insert(prefix)
			ranges = append(ranges, prefix)
		}
	}
	for _, text := range texts {
		if prefix, ok := bad.prefix("source range", text); ok {
			add(prefix)
			continue
		}
		// The range does not parse. Add a range that admits no client, for each IP family that the author may
		// have meant.
		dotted := strings.Contains(text, ".")
		colons := strings.Contains(text, ":")
		if dotted || !colons {
			add(cluster.NoSource4)
		}
		if colons || !dotted {
			add(cluster.NoSource6)
		}
	}
	return ranges
}
