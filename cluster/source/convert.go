package source

import (
	"fmt"
	"math"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	netutils "k8s.io/utils/net"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// labelProxyName is the label that assigns a Service to another proxy.
const labelProxyName = "service.kubernetes.io/service-proxy-name"

// maxShared limits the size of a converter's maps, which would otherwise grow for ever as nodes and namespaces
// come and go. A full map is emptied. The only cost is that new values do not share memory with older values.
const maxShared = 1 << 15

// Ignore names the fields that kube-proxy's feature gates switch off.
type Ignore struct{ ExternalIPs, NodeHints bool }

// converter turns API objects into the smaller values of package cluster. Equal namespaces, node names, zones, port
// names and single-zone hints in those values share memory. The zero converter is ready for use by one goroutine.
type converter struct {
	ignore    Ignore
	strings   map[string]string
	zoneHints map[string]*cluster.Hints
}

func (c *converter) intern(s string) string {
	if shared, ok := c.strings[s]; ok {
		return shared
	}
	if c.strings == nil || len(c.strings) >= maxShared {
		c.strings = map[string]string{}
	}
	c.strings[s] = s
	return s
}

func (c *converter) name(meta *metav1.ObjectMeta) cluster.Name {
	return cluster.Name{Namespace: c.intern(meta.Namespace), Name: meta.Name}
}

// problems collects descriptions of the invalid values in one object. Each parsing method returns false for an
// invalid value, and adds the reason to the list.
type problems []string

// maxProblems bounds what one object costs in memory, log lines and Events.
const maxProblems = 16

func (p *problems) addf(format string, args ...any) {
	switch {
	case len(*p) < maxProblems:
		*p = append(*p, fmt.Sprintf(format, args...))
	case len(*p) == maxProblems:
		*p = append(*p, "more values are not valid, and are not listed")
	}
}

// addr parses an IP address. It rejects unspecified, loopback, link-local, multicast and broadcast addresses.
func (p *problems) addr(field, text string) (netip.Addr, bool) {
	addr, ok := parseAddr(text)
	switch {
	case !ok:
		p.addf("%s %.64q is not an IP address", field, text)
	case !addr.IsGlobalUnicast():
		p.addf("%s %.64q is an unspecified, loopback, link-local, multicast or broadcast address", field, text)
	default:
		return addr, true
	}
	return netip.Addr{}, false
}

func (p *problems) prefix(field, text string) (netip.Prefix, bool) {
	prefix, ok := parsePrefix(text)
	if !ok {
		p.addf("%s %.64q is not a CIDR", field, text)
	}
	return prefix, ok
}

// parsePrefix parses a CIDR as API servers have done. It clears the host bits, and turns an IPv4-mapped range into IPv4.
func parsePrefix(text string) (netip.Prefix, bool) {
	_, network, err := netutils.ParseCIDRSloppy(strings.TrimSpace(text))
	if err != nil {
		return netip.Prefix{}, false
	}
	addr, _ := netip.AddrFromSlice(network.IP)
	addr = addr.Unmap()
	ones, bits := network.Mask.Size()
	return netip.PrefixFrom(addr, ones-(bits-addr.BitLen())), true
}

func (p *problems) port(field string, number int32) (uint16, bool) {
	if number < 1 || number > math.MaxUint16 {
		p.addf("%s %d is not between 1 and 65535", field, number)
		return 0, false
	}
	return uint16(number), true
}

func (p *problems) protocol(protocol corev1.Protocol) (ipvs.Protocol, bool) {
	switch protocol {
	case corev1.ProtocolTCP, "":
		return ipvs.TCP, true
	case corev1.ProtocolUDP:
		return ipvs.UDP, true
	case corev1.ProtocolSCTP:
		return ipvs.SCTP, true
	}
	p.addf("protocol %.64q is not TCP, UDP or SCTP", protocol)
	return 0, false
}

// parseAddr parses an IP address as API servers have done. It rejects zones, and reads numbers with leading
// zeros as decimal. Go rejects leading zeros since 1.17, but stored objects may still have them (see
// ParseIPSloppy).
func parseAddr(text string) (netip.Addr, bool) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Unmap(), addr.Zone() == ""
	}
	addr, ok := netip.AddrFromSlice(netutils.ParseIPSloppy(text))
	return addr.Unmap(), ok
}
