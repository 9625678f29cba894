package kubeproxy

import (
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// SetKind says what an ipset is for. Each kind has one set in each IP family.
type SetKind uint8

// The kinds of set, with what an entry holds. A guarded address has source ranges. The policy is the external traffic policy.
const (
	SourceCIDR        SetKind = iota // guarded address and port, admitted range
	SourceIP                         // guarded address and port, the address again: this node is admitted
	Guarded                          // load-balancer address and port that has source ranges
	ClusterIP                        // address and port
	ExternalIP                       // address and port, policy Cluster only
	ExternalIPLocal                  // address and port, policy Local
	LoadBalancer                     // address and port, either policy
	LoadBalancerLocal                // address and port, policy Local
	NodePortTCP                      // port, either policy
	NodePortUDP                      // port, either policy
	NodePortSCTP                     // node address and port, either policy
	NodePortLocalTCP                 // port, policy Local
	NodePortLocalUDP                 // port, policy Local
	NodePortLocalSCTP                // node address and port, policy Local
	Hairpin                          // local endpoint's address and port, the address again
	HealthCheck                      // port
	Bound                            // address on kube-ipvs0
)

var kinds = [...]struct {
	name string
	typ  ipset.Type
}{
	SourceCIDR:        {"LOAD-BALANCER-SOURCE-CIDR", ipset.HashIPPortNet},
	SourceIP:          {"LOAD-BALANCER-SOURCE-IP", ipset.HashIPPortIP},
	Guarded:           {"LOAD-BALANCER-FW", ipset.HashIPPort},
	ClusterIP:         {"CLUSTER-IP", ipset.HashIPPort},
	ExternalIP:        {"EXTERNAL-IP", ipset.HashIPPort},
	ExternalIPLocal:   {"EXTERNAL-IP-LOCAL", ipset.HashIPPort},
	LoadBalancer:      {"LOAD-BALANCER", ipset.HashIPPort},
	LoadBalancerLocal: {"LOAD-BALANCER-LOCAL", ipset.HashIPPort},
	NodePortTCP:       {"NODE-PORT-TCP", ipset.BitmapPort},
	NodePortUDP:       {"NODE-PORT-UDP", ipset.BitmapPort},
	NodePortSCTP:      {"NODE-PORT-SCTP-HASH", ipset.HashIPPort},
	NodePortLocalTCP:  {"NODE-PORT-LOCAL-TCP", ipset.BitmapPort},
	NodePortLocalUDP:  {"NODE-PORT-LOCAL-UDP", ipset.BitmapPort},
	NodePortLocalSCTP: {"NODE-PORT-LOCAL-SCTP-HASH", ipset.HashIPPort},
	Hairpin:           {"LOOP-BACK", ipset.HashIPPortIP},
	HealthCheck:       {"HEALTH-CHECK-NODE-PORT", ipset.BitmapPort},
	Bound:             {"IPVS-IPS", ipset.HashIP},
}

// NodePorts returns the kinds that hold a protocol's NodePorts: all of them, and the Local ones.
func NodePorts(protocol ipvs.Protocol) (either, local SetKind) {
	switch protocol {
	case ipvs.UDP:
		return NodePortUDP, NodePortLocalUDP
	case ipvs.SCTP:
		return NodePortSCTP, NodePortLocalSCTP
	default:
		return NodePortTCP, NodePortLocalTCP
	}
}

// Type returns the type of the sets of this kind.
func (k SetKind) Type() ipset.Type { return kinds[k].typ }

// Declares reports whether an entry of this kind shows that a virtual server is a Service's.
func (k SetKind) Declares() bool {
	switch k {
	case ClusterIP, ExternalIP, ExternalIPLocal, LoadBalancer, NodePortTCP, NodePortUDP, NodePortSCTP:
		return true
	default:
		return false
	}
}

// SetID identifies one set.
type SetID struct {
	Kind SetKind
	IPv6 bool
}

// maxNameLength is IPSET_MAXNAMELEN less the terminating zero.
const maxNameLength = 31

// Set returns the set's name and type.
func (id SetID) Set() ipset.Set {
	prefix := "KUBE-"
	if id.IPv6 {
		prefix = "KUBE-6-"
	}
	name := prefix + kinds[id.Kind].name
	return ipset.Set{Name: name[:min(len(name), maxNameLength)], Type: id.Kind.Type(), IPv6: id.IPv6}
}

// Sets lists the IPv4 sets, and the IPv6 ones if asked, in the order of their kinds.
func Sets(ipv6 bool) []SetID {
	var ids []SetID
	for kind := range SetKind(len(kinds)) {
		ids = append(ids, SetID{Kind: kind})
		if ipv6 {
			ids = append(ids, SetID{Kind: kind, IPv6: true})
		}
	}
	return ids
}

// SetEntry is one entry of one set.
type SetEntry struct {
	Set   SetID
	Entry ipset.Entry
}

// EntryFor returns the entry that stands for a virtual server in a kind of set.
func EntryFor(kind SetKind, key ipvs.Key) SetEntry {
	addr := key.Addr.Addr()
	m := SetEntry{Set: SetID{Kind: kind, IPv6: addr.Is6()}, Entry: ipset.Entry{Port: key.Addr.Port()}}
	if kind.Type() != ipset.BitmapPort {
		m.Entry.Addr = addr
		m.Entry.Protocol = uint8(key.Protocol)
	}
	return m
}

// EntriesDeclaring returns the entries that could show that a virtual server is a Service's. For a Service's, at least one is in its set.
func EntriesDeclaring(key ipvs.Key) []SetEntry {
	nodePorts, _ := NodePorts(key.Protocol)
	return []SetEntry{EntryFor(ClusterIP, key), EntryFor(nodePorts, key), EntryFor(LoadBalancer, key), EntryFor(ExternalIP, key), EntryFor(ExternalIPLocal, key)}
}

// BoundEntry returns the entry for an address on kube-ipvs0. The entry makes the rules refuse the node's own ports on that address.
func BoundEntry(addr netip.Addr) SetEntry {
	return SetEntry{Set: SetID{Kind: Bound, IPv6: addr.Is6()}, Entry: ipset.Entry{Addr: addr}}
}
