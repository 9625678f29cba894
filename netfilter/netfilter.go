// Package netfilter keeps the proxy's nftables table, one for each IP family.
//
// IPVS picks a real server and rewrites the destination. The rules do the rest: they admit, refuse, steer and masquerade.
// To steer is to send an inside client (a pod, or this node) to the ClusterIP, by DNAT. The number of rules does not depend on
// the number of Services or endpoints, because the rules match the ipsets and a few sets of the table's own.
//
// Start at Client, and at Ruleset.build for the chains. A feature adds its rules through an Extension.
// docs/architecture.md draws a packet's path through the chains.
package netfilter

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// TableName is the name of our table in each family.
const TableName = hostfirewall.ProxyTable

// Config is all that the caller decides about the rules. It holds no Service: those are elements of sets.
//
// The rules also depend on facts that the Client reads by itself: see node.go. While those facts stay the same,
// two Configs that are Equal give the same rules. Install keeps the slices, so the caller must not change them afterwards.
type Config struct {
	IPv6          bool
	MasqueradeBit uint8
	MasqueradeAll bool
	Pods          Pods
	// HealthzPort stays open on Service addresses, for load balancers that probe it there.
	HealthzPort uint16
	// AcceptOutside lets outside clients, too, reach Services through an INPUT policy of DROP.
	AcceptOutside bool
	// LocalhostNodePorts adds the rules that NodePorts on 127.0.0.1 need.
	LocalhostNodePorts bool
	// Addrs are the node's own addresses, and NodePortAddrs those of them that serve NodePorts.
	// The addresses are written into a rule, because a set could lag behind. A Service's flow would then be taken for other traffic.
	Addrs, NodePortAddrs []netip.Addr
	// Extensions are the features' parts of the table.
	Extensions []Extension
}

// Pods says how the rules recognise a pod's packets: by the incoming Interface if that is set, and otherwise by the source address.
// In a family with neither an interface nor a range, no client of a ClusterIP is masqueraded for being outside the cluster.
type Pods struct {
	CIDRs           []netip.Prefix
	Interface       string
	InterfacePrefix bool // Interface is only the start of the name
	// NodeCIDRs is the part of CIDRs that is known to be on this node.
	// In a family with no CIDRs, NodeCIDRs alone says who is an inside client.
	NodeCIDRs []netip.Prefix
}

// Equal reports whether two configurations give the same rules.
func (c Config) Equal(other Config) bool {
	return c.IPv6 == other.IPv6 && c.MasqueradeBit == other.MasqueradeBit && c.MasqueradeAll == other.MasqueradeAll &&
		c.HealthzPort == other.HealthzPort && c.AcceptOutside == other.AcceptOutside &&
		c.LocalhostNodePorts == other.LocalhostNodePorts &&
		slices.Equal(c.Extensions, other.Extensions) &&
		c.Pods.Interface == other.Pods.Interface && c.Pods.InterfacePrefix == other.Pods.InterfacePrefix &&
		slices.Equal(c.Addrs, other.Addrs) && slices.Equal(c.NodePortAddrs, other.NodePortAddrs) &&
		slices.Equal(c.Pods.CIDRs, other.Pods.CIDRs) && slices.Equal(c.Pods.NodeCIDRs, other.Pods.NodeCIDRs)
}

// Client writes and reads our nftables tables, and our rules in the host's iptables. It is safe for concurrent use.
//
// Install writes the rules, and Add and Remove write the elements of their sets. Status tells whether the rules
// still fit the node, and Update or another Install mends them. The client writes by itself in only one case: while flows are pinned,
// which keeps other programs' DNAT rules from them (pin.go). A timer then renews the pin before it expires.
// That timer also installs the rules again if the node has changed, as when the reason for the pin has gone.
type Client struct {
	setIndex func(name string) (uint16, error)
	kernel   *nft.Client
	firewall *hostfirewall.Firewall
	owned    map[nft.Family]*ownedTable
	copier   map[nft.Family]func() copier  // asks the kernel once
	lacking  map[nft.Family]func() lacking // asks the kernel once
	trusted  map[nft.Family]bool           // see TrustInstalled

	// Writers publish these, so that they can be read without mu.
	installed      atomic.Pointer[installation] // nil during an Install, and until one has succeeded
	reported       atomic.Pointer[[]string]     // the errors that no retry can mend, as Update last found them
	routesPastIPVS atomic.Bool

	mu       sync.Mutex              // protects the rest, and allows one write of rules at a time
	rulesets map[nft.Family]*Ruleset // of the last Install, even if it failed
	pinTimer *time.Timer
}

// New returns a client. setIndex gives the kernel's index of an ipset, by which rules refer to the ipset.
func New(setIndex func(name string) (uint16, error)) *Client {
	kernel := nft.NewClient()
	c := &Client{
		setIndex: setIndex,
		kernel:   kernel,
		firewall: hostfirewall.New(kernel),
		owned:    map[nft.Family]*ownedTable{},
		copier:   map[nft.Family]func() copier{},
		lacking:  map[nft.Family]func() lacking{},
		trusted:  map[nft.Family]bool{},
		rulesets: map[nft.Family]*Ruleset{},
	}
	c.reported.Store(&[]string{})
	for _, f := range nft.Families(true) {
		c.copier[f] = sync.OnceValue(func() copier { return findCopier(f) })
		c.lacking[f] = sync.OnceValue(func() lacking { return c.probeLacking(f) })
		c.owned[f] = &ownedTable{Family: f, elements: map[Element]struct{}{}}
	}
	return c
}

// Close releases the client's sockets. The main tables stay in the kernel. The kernel deletes the tables of owned.go.
func (c *Client) Close() {
	c.forgetInstall()
	c.kernel.Close()
	for _, table := range c.owned {
		table.close()
	}
}

// Kernel returns the client through which a feature reads its sets, and keeps a table of its own. Close closes it.
func (c *Client) Kernel() *nft.Client { return c.kernel }
