package source

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// slice converts an EndpointSlice. It returns nil for a slice that names no Service or that holds host names.
func (c *converter) slice(in *discoveryv1.EndpointSlice) *cluster.Slice {
	service := in.Labels[discoveryv1.LabelServiceName]
	if service == "" || in.AddressType == discoveryv1.AddressTypeFQDN {
		return nil
	}
	out := &cluster.Slice{Name: c.name(&in.ObjectMeta), Service: service}
	// Only a metric and the order of reads at a restart use the trigger time, so a malformed time is not reported.
	if text, ok := in.Annotations[corev1.EndpointsLastChangeTriggerTime]; ok {
		if triggered, err := time.Parse(time.RFC3339Nano, text); err == nil {
			out.Triggered = triggered.UTC()
		}
	}

	var bad problems
	family := in.AddressType
	if family != discoveryv1.AddressTypeIPv4 && family != discoveryv1.AddressTypeIPv6 && family != "" {
		bad.addf("addressType %.64q is not IPv4, IPv6 or FQDN", family)
		family = ""
	}
	out.Ports = c.slicePorts(in.Ports, &bad)
	out.Endpoints = slices.Grow(out.Endpoints, len(in.Endpoints))
	for i := range in.Endpoints {
		if endpoint, ok := c.endpoint(&in.Endpoints[i], family, &bad); ok {
			out.Endpoints = append(out.Endpoints, endpoint)
		}
	}
	out.Problems = bad
	return out
}

func (c *converter) slicePorts(in []discoveryv1.EndpointPort, bad *problems) []cluster.SlicePort {
	var ports []cluster.SlicePort
	for _, port := range in {
		if port.Port == nil {
			continue
		}
		number, numberOK := bad.port("port", *port.Port)
		protocol, protocolOK := bad.protocol(ptr.Deref(port.Protocol, ""))
		if numberOK && protocolOK {
			ports = append(ports, cluster.SlicePort{Name: c.intern(ptr.Deref(port.Name, "")), Port: number, Protocol: protocol})
		}
	}
	return ports
}

// endpoint converts one endpoint, and uses only its first address. It returns false if that address is missing, not
// valid, or not of family. An empty family allows both IP families.
func (c *converter) endpoint(in *discoveryv1.Endpoint, family discoveryv1.AddressType, bad *problems) (cluster.Endpoint, bool) {
	if len(in.Addresses) == 0 {
		bad.addf("an endpoint has no address")
		return cluster.Endpoint{}, false
	}
	addr, ok := bad.addr("endpoint", in.Addresses[0])
	if !ok {
		return cluster.Endpoint{}, false
	}
	if family != "" && addr.Is4() != (family == discoveryv1.AddressTypeIPv4) {
		bad.addf("endpoint %.64q is not an %s address", in.Addresses[0], family)
		return cluster.Endpoint{}, false
	}
	out := cluster.Endpoint{
		Addr:        addr,
		Node:        c.intern(ptr.Deref(in.NodeName, "")),
		Zone:        c.intern(ptr.Deref(in.Zone, "")),
		Hints:       c.hints(in.Hints),
		Ready:       ptr.Deref(in.Conditions.Ready, true),
		Terminating: ptr.Deref(in.Conditions.Terminating, false),
	}
	// The condition "serving" is stable only since Kubernetes 1.26 (KEP-1672). An older controller writes just
	// "ready: false" for a pod that fails its probe, and such a pod must not count as serving.
	out.Serving = ptr.Deref(in.Conditions.Serving, out.Ready || out.Terminating)
	if ref := in.TargetRef; ref != nil && ref.Kind == "Pod" {
		out.Pod = ref.Name
	}
	return out, true
}

func (c *converter) hints(in *discoveryv1.EndpointHints) *cluster.Hints {
	if in == nil {
		return nil
	}
	nodes := in.ForNodes
	if c.ignore.NodeHints {
		nodes = nil
	}
	if len(in.ForZones)+len(nodes) == 0 {
		return nil
	}
	if len(in.ForZones) == 1 && len(nodes) == 0 {
		return c.zoneHint(in.ForZones[0].Name)
	}
	out := &cluster.Hints{}
	for _, zone := range in.ForZones {
		out.Zones = append(out.Zones, c.intern(zone.Name))
	}
	for _, node := range nodes {
		out.Nodes = append(out.Nodes, c.intern(node.Name))
	}
	return out
}

// zoneHint returns the Hints for a single zone, which is the most common hint. Endpoints with the same zone share one
// value, until the map reaches maxShared zones and is emptied.
func (c *converter) zoneHint(zone string) *cluster.Hints {
	if shared := c.zoneHints[zone]; shared != nil {
		return shared
	}
	if c.zoneHints == nil || len(c.zoneHints) >= maxShared {
		c.zoneHints = map[string]*cluster.Hints{}
	}
	c.zoneHints[zone] = &cluster.Hints{Zones: []string{zone}}
	return c.zoneHints[zone]
}
