package netfilter

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Set is one of the table's own sets, which say what kube-proxy's ipsets cannot. The proxy writes
// its elements with Client.Add and Client.Remove. Each family's table has a set of that name.
type Set uint8

// The sets of the core rules. A feature gets others from DeclareSet.
// A frontend is an address, protocol and port of a Service. Inside clients are pods and this node.
// To steer their flows is to send them from a frontend to the ClusterIP, by DNAT.
const (
	Refused       Set = iota // frontends with no usable endpoint anywhere
	Dropped                  // frontends with a Local policy and no endpoint on this node
	Steered                  // the keys of SteerTo (before Linux 6.5 a rule cannot merely test a map), and all frontends on another node's address
	SteerTo                  // maps a frontend to the ClusterIP and port that inside clients are sent to
	NodePortAddrs            // the addresses that serve NodePorts
	Guarded                  // frontends with source ranges; unlike an ipset's entry, an element here outlives "ipset flush"
)

// The sets of PoolRules. A pool is a virtual server that matches a packet's mark.
const (
	Pools                    Set = 50 + iota // the marks of the pools. An element's Key has the mark, and the ClusterIP and port that the pool is for
	ChoosePool                               // maps a frontend to the chain that chooses its pool
	PortRanges                               // maps a range of ports to the port of its frontend
	TargetPorts                              // maps a frontend to its own address with the port that its pool needs
	SteerToTargetPorts                       // like TargetPorts, for inside clients that are sent to the ClusterIP
	ChoosePoolByOriginalPort                 // like ChoosePool, for the flows that those two maps have translated
)

// The sets of Bypass. Their elements expire.
const (
	paused        Set = 253 + iota // frontends whose new flows are dropped
	bypassTo                       // maps a frontend to the endpoint that its new flows are sent to
	steerBypassTo                  // like bypassTo, for steered flows; the key is the frontend that the client asked for
)

var (
	lastingSets  = []Set{Refused, Dropped, Steered, SteerTo, NodePortAddrs, Guarded}
	expiringSets = []Set{paused, bypassTo, steerBypassTo}
)

// SetSpec describes a Set.
type SetSpec struct {
	Name string // as nft prints it
	Key  KeyLayout
	// IsMap gives each element a value: the address and port in Element.Target.
	IsMap bool
	// Closes is for a set by which rules close frontends to some clients. The proxier adds
	// such a set's elements before it creates virtual servers, and removes them after it deletes virtual servers.
	Closes bool
	// Tag, if set, extends a FrontendKey by four bytes that it derives from the address in Element.Target.
	// A map can then hold several targets for one frontend. nft prints the tag as a packet's priority.
	Tag func(target netip.Addr) [4]byte

	// layout, if set, takes the place of Key, IsMap and Tag.
	layout layout
	// order says when the set's elements are added, among those of one call: the lowest first. They are removed in the reverse order.
	order int
}

// KeyLayout says which fields of an Element make up its key in the kernel.
type KeyLayout uint8

// The layouts of a key.
const (
	FrontendKey    KeyLayout = iota // the address, protocol and port in Element.Key
	AddressKey                      // the address in Element.Key
	AddressPairKey                  // the address in Element.Key, then the address in Element.Target
	SourceRangeKey                  // a destination address and a range of sources: see SourceRangeElement
	// markKey is the mark in Element.Key. The set is a map, and has the rest of Element.Key as the value.
	markKey
)

// setSpecs has a SetSpec for each Set. It changes only while packages are initialised.
var setSpecs = [256]SetSpec{
	Refused:       {Name: "refused"},
	Dropped:       {Name: "dropped"},
	Steered:       {Name: "steered"},
	SteerTo:       {Name: "steer-to", IsMap: true},
	NodePortAddrs: {Name: "node-port-addresses", Key: AddressKey},
	Guarded:       {Name: "guarded"},
	paused:        {Name: "paused"},
	bypassTo:      {Name: "bypass-to", IsMap: true},
	steerBypassTo: {Name: "steer-bypass-to", IsMap: true},

	// A mark must be known before a packet borrows it. A pool must be chosen before a port leads there.
	Pools:                    {Name: "pools", Key: markKey, order: -2},
	ChoosePool:               {Name: "choose-pool", layout: choiceLayout{}, order: -1},
	ChoosePoolByOriginalPort: {Name: "choose-pool-by-original-port", layout: choiceLayout{}, order: -1},
	TargetPorts:              {Name: "target-ports", IsMap: true},
	SteerToTargetPorts:       {Name: "steer-to-target-ports", IsMap: true},
	PortRanges:               {Name: "port-ranges", layout: rangeLayout{}, order: 1},
}

// DeclareSet makes a feature's set known, and returns it. Call it only to initialise a package-level variable.
// The set is in the kernel while an Extension names it in its Needs.
//
// Sets are listed in the order of their numbers, which never reach the kernel. DeclareSet panics if the number or the name is taken.
func DeclareSet(number Set, spec SetSpec) Set {
	for other, taken := range setSpecs {
		if taken.Name != "" && (Set(other) == number || taken.Name == spec.Name) {
			panic(fmt.Sprintf("nftables set %d %q clashes with set %d %q", number, spec.Name, other, taken.Name))
		}
	}
	setSpecs[number] = spec
	return number
}

// declaredSets returns the core's sets and those of all features, whether or not the kernel has them.
func declaredSets() []Set {
	var sets []Set
	for number := range setSpecs {
		if setSpecs[number].Name != "" {
			sets = append(sets, Set(number))
		}
	}
	return sets
}

// countedSets returns the declared sets whose elements stay until they are removed.
func countedSets() []Set { return slices.DeleteFunc(declaredSets(), Set.expires) }

// String returns the set's name in the kernel.
func (s Set) String() string { return setSpecs[s].Name }

// Closes returns the set's SetSpec.Closes.
func (s Set) Closes() bool { return setSpecs[s].Closes }

// Forwards reports whether an element of the set sends a frontend's clients somewhere else than to its own virtual server.
func (s Set) Forwards() bool {
	return s == SteerTo || s.leadsToPool()
}

func (s Set) leadsToPool() bool {
	return s == ChoosePool || s == ChoosePoolByOriginalPort || s == TargetPorts || s == SteerToTargetPorts
}

func (s Set) holdsMarks() bool { return setSpecs[s].Key == markKey }
func (s Set) isMap() bool      { return setSpecs[s].IsMap }
func (s Set) isTagged() bool   { return setSpecs[s].Tag != nil }
func (s Set) holdsAddrs() bool { return setSpecs[s].Key == AddressKey }
func (s Set) holdsPairs() bool { return setSpecs[s].Key == AddressPairKey }
func (s Set) expires() bool    { return slices.Contains(expiringSets, s) }

// definition describes the set to the kernel, as a set of one family's main table.
func (s Set) definition(f nft.Family) *nftables.Set {
	addr := f.AddrType()
	set := &nftables.Set{Table: f.Table(TableName), Name: s.String(), KeyType: f.KeyType()}
	switch {
	case setSpecs[s].layout != nil:
		setSpecs[s].layout.define(set, f)
	case s.holdsMarks():
		set.IsMap = true
		set.DataType = set.KeyType
		set.KeyType = nftables.TypeMark
	case s.holdsAddrs():
		set.KeyType = addr
	case s.holdsPairs():
		set.KeyType = nftables.MustConcatSetType(addr, addr)
	case s.holdsSourceRanges():
		set.KeyType = nftables.MustConcatSetType(addr, addr, addr)
	case s.isTagged():
		set.KeyType = nftables.MustConcatSetType(addr, nftables.TypeInetProto, nftables.TypeInetService, nftables.TypeClassID)
	}
	if s.expires() {
		set.HasTimeout = true
		set.Timeout = bypassLimit
	}
	if s.isMap() {
		set.IsMap = true
		set.DataType = nftables.MustConcatSetType(addr, nftables.TypeInetService)
	}
	return set
}

// Lookup matches if the key in the first registers is in the set.
func (s Set) Lookup() *expr.Lookup {
	return &expr.Lookup{SourceRegister: nft.Register, SetName: s.String()}
}

// sets returns the Sets that the table is to have.
func (r *Ruleset) sets() []Set {
	sets := slices.Concat(lastingSets, r.needs().Sets, expiringSets)
	slices.Sort(sets)
	return slices.Compact(sets)
}

// dynamicSets returns the table's sets that Client.Add does not fill. Rules fill them, except for "pinned", which the timer of pin.go fills.
func (r *Ruleset) dynamicSets() []nft.DynamicSet {
	sets := r.needs().DynamicSets
	if r.redirectsLargeDatagrams() {
		sets = append(sets, pickedServers(r.Family))
	}
	if r.pins() {
		sets = append(sets, pinned)
	}
	if len(r.routedDevices) > 0 {
		sets = append(sets, pickedSet(r.Family))
	}
	return append(append(sets, tftpRequests(r.Family)), r.rejectionSets()...)
}

// DestinationIn matches a packet whose destination address, protocol and port are in a set.
func (r *Ruleset) DestinationIn(set Set) nft.Clause { return append(r.LoadDestination(), set.Lookup()) }

// toNodeAddress matches a packet for an address that serves NodePorts.
func (r *Ruleset) toNodeAddress() nft.Clause {
	return nft.Clause{r.LoadAddr(r.DestOffset), NodePortAddrs.Lookup()}
}

// dnatBy translates a connection whose destination is a key of a map to that key's value.
func (r *Ruleset) dnatBy(set Set) nft.Clause { return r.DNATByKey(r.LoadDestination(), set) }

// DNATByKey translates a connection to the address and port that a map has for a key. The clause key loads that key.
func (r *Ruleset) DNATByKey(key nft.Clause, set Set) nft.Clause {
	return append(key, set.loadValue(nft.Register),
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(r.Number), RegAddrMin: nft.Register, RegProtoMin: r.WordsAfterAddr(0)})
}
