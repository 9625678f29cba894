// Package netfilter keeps the proxy's nftables table, one for each IP family.
//
// IPVS picks a real server and rewrites the destination. The rules do the rest:
// they admit, refuse, steer and masquerade. Their number does not depend on the
// cluster, because they match the ipsets and a few sets of the table's own.
// docs/architecture.md draws a packet's path through the chains.
package netfilter

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// tableName is the name of our table in each family.
const tableName = "ipvs-proxy"

// Config is all that the rules depend on.
type Config struct {
	IPv6          bool
	MasqueradeBit uint8
	MasqueradeAll bool
	Pods          Pods
	// HealthzPort stays open on Service addresses, for load balancers that probe it there.
	HealthzPort uint16
	// AcceptOutside lets outside clients, too, reach Services through an INPUT policy of DROP.
	AcceptOutside bool
	// LocalhostNodePorts has the rules that frontends on 127.0.0.1 need.
	LocalhostNodePorts bool
	// Addrs are the node's own addresses, and NodePortAddrs those of them that serve
	// NodePorts. They stand in a rule that must never lag behind, as the elements of a set may.
	Addrs, NodePortAddrs []netip.Addr
	Yield                Yield
	// NoteUnanswered keeps the set that Unanswered reads.
	NoteUnanswered   bool
	Tunnel4, Tunnel6 Tunnel
}

// Yield says which destinations are left to kube-proxy's DNAT rules, while there are any.
type Yield uint8

// The ways to yield.
const (
	YieldNone   Yield = iota
	YieldListed       // those in the set Yielded
	YieldAll
)

// Pods tells a pod's packets from others, by source or else by the interface
// that they came in on. With neither, as in a family with no range, no client is
// taken for an outsider.
type Pods struct {
	CIDRs           []netip.Prefix
	Interface       string
	InterfacePrefix bool // Interface is only the start of the name
	// NodeCIDRs is the part of CIDRs that is known to be on this node. In a
	// family with no CIDRs, it alone says who is an inside client.
	NodeCIDRs []netip.Prefix
}

// Equal reports whether two configurations give the same rules.
func (c Config) Equal(other Config) bool {
	return c.IPv6 == other.IPv6 && c.MasqueradeBit == other.MasqueradeBit && c.MasqueradeAll == other.MasqueradeAll &&
		c.HealthzPort == other.HealthzPort && c.AcceptOutside == other.AcceptOutside && c.Yield == other.Yield &&
		c.LocalhostNodePorts == other.LocalhostNodePorts &&
		c.NoteUnanswered == other.NoteUnanswered && c.Tunnel4 == other.Tunnel4 && c.Tunnel6 == other.Tunnel6 &&
		c.Pods.Interface == other.Pods.Interface && c.Pods.InterfacePrefix == other.Pods.InterfacePrefix &&
		slices.Equal(c.Addrs, other.Addrs) && slices.Equal(c.NodePortAddrs, other.NodePortAddrs) &&
		slices.Equal(c.Pods.CIDRs, other.Pods.CIDRs) && slices.Equal(c.Pods.NodeCIDRs, other.Pods.NodeCIDRs)
}

// Client reads and writes the rules. It is safe for concurrent use.
type Client struct {
	setIndex func(name string) (uint16, error)
	reader   *nlsock.Client
	owned    map[family]*ownedTable
	copier   map[family]func() copier // asks the kernel once
	lacking  map[family]func() lacking
	trusted  map[family]bool

	routesPastIPVS atomic.Bool
	installed      atomic.Pointer[installation] // nil during an Install, and until one has succeeded
	firewallSeen   atomic.Pointer[firewallMemory]

	mu       sync.Mutex          // protects the rest, and allows one write at a time
	rulesets map[family]*ruleset // of the last Install
	pinTimer *time.Timer
	moves    map[family]moves
	reported map[string]bool // see reportOnce
}

// New returns a client. setIndex gives the kernel's index of an ipset, by which rules refer to it.
func New(setIndex func(name string) (uint16, error)) *Client {
	c := &Client{setIndex: setIndex, reader: nlsock.New(unix.NETLINK_NETFILTER), owned: map[family]*ownedTable{}, moves: map[family]moves{}}
	c.rulesets = map[family]*ruleset{}
	c.firewallSeen.Store(&firewallMemory{})
	c.trusted = map[family]bool{}
	c.copier = map[family]func() copier{ipv4: sync.OnceValue(ipv4.findCopier), ipv6: sync.OnceValue(ipv6.findCopier)}
	c.lacking = map[family]func() lacking{}
	for _, f := range families(true) {
		c.lacking[f] = sync.OnceValue(func() lacking { return c.probeLacking(f) })
		c.owned[f] = &ownedTable{family: f, elements: map[Element]struct{}{}}
		c.moves[f] = moves{}
	}
	return c
}

// Close releases the client's sockets. The rules stay, but for the owned tables.
func (c *Client) Close() {
	c.forgetInstall()
	c.reader.Close()
	for _, table := range c.owned {
		table.close()
	}
}

// family is an IP family, with the places where its headers differ.
type family struct {
	nft                                      nftables.TableFamily
	addrLen, headerLen                       uint32
	sourceOffset, destOffset, protocolOffset uint32
}

var (
	ipv4 = family{nft: nftables.TableFamilyIPv4, addrLen: 4, headerLen: 20, sourceOffset: 12, destOffset: 16, protocolOffset: 9}
	ipv6 = family{nft: nftables.TableFamilyIPv6, addrLen: 16, headerLen: 40, sourceOffset: 8, destOffset: 24, protocolOffset: 6}
)

func families(withIPv6 bool) []family {
	if withIPv6 {
		return []family{ipv4, ipv6}
	}
	return []family{ipv4}
}

func familyOf(addr netip.Addr) family { return familyFor(addr.Is6()) }

func familyFor(isIPv6 bool) family {
	if isIPv6 {
		return ipv6
	}
	return ipv4
}

func (f family) String() string {
	if f == ipv6 {
		return "ip6"
	}
	return "ip"
}

func (f family) table(name string) *nftables.Table { return &nftables.Table{Name: name, Family: f.nft} }
