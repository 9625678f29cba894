package netfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Set is one of the table's own sets, which say what kube-proxy's ipsets cannot.
type Set uint8

// The sets. Unless it says otherwise, one holds virtual servers' keys.
const (
	Refused       Set = iota // no usable endpoint anywhere
	Dropped                  // none on this node, under a Local policy
	Steered                  // the keys of SteerTo (before Linux 6.5 a rule cannot merely test a map), and all others on another node's address
	SteerTo                  // a map to the ClusterIP and port that inside clients are sent to
	NodePortAddrs            // the addresses that serve NodePorts
	Guarded                  // has source ranges; unlike the ipset's entry, this outlives "ipset flush"
	Yielded                  // left to another proxy's rules, under YieldListed

	// These hold a ClusterIP and the address of an endpoint. No rule reads them: they tell the dump what the proxy has ejected.
	EndpointSilent
	NodeSilent
	Dead

	// These exist only beside the rules of a Tunnel.
	Direct          // uses direct server return
	DirectAddrs     // the addresses of those
	Nodes           // the addresses that may send by tunnel
	TunnelEndpoints // a direct Service's address, and that of its endpoint on this node
	DeliverTo       // a map to that endpoint, by its tag and the virtual server's key

	// The elements of these expire. See Bypass.
	paused        // new flows are dropped
	bypassTo      // a map to the endpoint that new flows are sent to
	steerBypassTo // the same for inside clients, by the key that they would be steered from
)

var (
	lastingSets  = []Set{Refused, Dropped, Steered, SteerTo, NodePortAddrs, Guarded, Yielded, EndpointSilent, NodeSilent, Dead}
	expiringSets = []Set{paused, bypassTo, steerBypassTo}
	tunnelSets   = []Set{Direct, DirectAddrs, Nodes, TunnelEndpoints, DeliverTo}
	allSets      = slices.Concat(lastingSets, expiringSets, tunnelSets)
)

func (s Set) isMap() bool {
	return s == SteerTo || s == DeliverTo || s == bypassTo || s == steerBypassTo
}

func (s Set) holdsAddrs() bool { return s == NodePortAddrs || s == DirectAddrs || s == Nodes }

// holdsPairs reports whether an element is a Service's address and an endpoint's.
func (s Set) holdsPairs() bool {
	return s == EndpointSilent || s == NodeSilent || s == Dead || s == TunnelEndpoints
}

func (s Set) String() string {
	return [...]string{
		"refused", "dropped", "steered", "steer-to", "node-port-addresses", "guarded", "yielded",
		"ejected", "ejected-with-node", "ejected-and-reset",
		"direct", "direct-addresses", "nodes", "tunnel-endpoints", "deliver-to", "paused", "bypass-to", "steer-bypass-to",
	}[s]
}

// Element is one element of one set.
type Element struct {
	Set    Set
	Key    ipvs.Key       // in a set of addresses or pairs, only its address counts
	Target netip.AddrPort // only in a map; of a pair, its address is the endpoint's
}

func (e Element) String() string {
	switch {
	case e.Set.holdsAddrs():
		return fmt.Sprint(e.Set, " ", e.Key.Addr.Addr())
	case e.Set.holdsPairs():
		return fmt.Sprint(e.Set, " ", e.Key.Addr.Addr(), " -> ", e.Target.Addr())
	case e.Set.isMap():
		return fmt.Sprint(e.Set, " ", e.Key, " -> ", e.Target)
	default:
		return fmt.Sprint(e.Set, " ", e.Key)
	}
}

func (f family) addrType() nftables.SetDatatype {
	if f == ipv6 {
		return nftables.TypeIP6Addr
	}
	return nftables.TypeIPAddr
}

func (f family) keyType() nftables.SetDatatype {
	return nftables.MustConcatSetType(f.addrType(), nftables.TypeInetProto, nftables.TypeInetService)
}

func (f family) set(s Set) *nftables.Set {
	addr := f.addrType()
	set := &nftables.Set{Table: f.table(tableName), Name: s.String(), KeyType: f.keyType()}
	switch {
	case s.holdsAddrs():
		set.KeyType = addr
	case s.holdsPairs():
		set.KeyType = nftables.MustConcatSetType(addr, addr)
	case s == DeliverTo:
		set.KeyType = nftables.MustConcatSetType(addr, nftables.TypeInetProto, nftables.TypeInetService, nftables.TypeClassID)
	}
	if slices.Contains(expiringSets, s) {
		set.HasTimeout = true
		set.Timeout = bypassLimit
	}
	if s.isMap() {
		set.IsMap = true
		set.DataType = nftables.MustConcatSetType(addr, nftables.TypeInetService)
	}
	return set
}

// encode lays an element out as the rules load it: each field padded to 32 bits.
func (e Element) encode() nftables.SetElement {
	appendPort := func(data []byte, port uint16) []byte { return append(binary.BigEndian.AppendUint16(data, port), 0, 0) }
	raw := nftables.SetElement{Key: e.Key.Addr.Addr().AsSlice()}
	if e.Set.holdsPairs() {
		raw.Key = append(raw.Key, e.Target.Addr().AsSlice()...)
	} else if !e.Set.holdsAddrs() {
		raw.Key = appendPort(append(raw.Key, byte(e.Key.Protocol), 0, 0, 0), e.Key.Addr.Port())
	}
	if e.Set == DeliverTo {
		tag := ipvs.TunnelTag(e.Target.Addr())
		raw.Key = append(raw.Key, tag[:]...)
	}
	if e.Set.isMap() {
		raw.Val = appendPort(e.Target.Addr().AsSlice(), e.Target.Port())
	}
	return raw
}

// decodeKey reads an address, a protocol and a port.
func (f family) decodeKey(data []byte) (ipvs.Key, bool) {
	n := int(f.addrLen)
	if len(data) != n+8 {
		return ipvs.Key{}, false
	}
	return ipvs.Key{Addr: f.addrPort(data, binary.BigEndian.Uint16(data[n+4:])), Protocol: ipvs.Protocol(data[n])}, true
}

func (f family) addrPort(data []byte, port uint16) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(data[:f.addrLen])
	return netip.AddrPortFrom(addr, port)
}

func (f family) decode(set Set, raw nftables.SetElement) (element Element, ok bool) {
	n := int(f.addrLen)
	switch {
	case set.holdsAddrs():
		if ok = len(raw.Key) == n; ok {
			element.Key.Addr = f.addrPort(raw.Key, 0)
		}
	case set.holdsPairs():
		if ok = len(raw.Key) == 2*n; ok {
			element.Key.Addr = f.addrPort(raw.Key, 0)
			element.Target = f.addrPort(raw.Key[n:], 0)
		}
	case set == DeliverTo:
		element.Key, ok = f.decodeKey(raw.Key[:max(len(raw.Key)-4, 0)])
	default:
		element.Key, ok = f.decodeKey(raw.Key)
	}
	if !ok || set.isMap() && len(raw.Val) != n+4 {
		return Element{}, false
	}
	element.Set = set
	if set.isMap() {
		element.Target = f.addrPort(raw.Val, binary.BigEndian.Uint16(raw.Val[n:]))
	}
	return element, true
}

// Elements lists the elements of all sets, but for those of Bypass. A missing table or set has none.
func (c *Client) Elements(withIPv6 bool) ([]Element, error) {
	var all []Element
	for _, f := range families(withIPv6) {
		elements, err := c.elementsOf(f, slices.Concat(lastingSets, tunnelSets)...)
		if err != nil {
			return nil, err
		}
		all = append(all, elements...)
	}
	return all, nil
}

func (c *Client) elementsOf(f family, sets ...Set) ([]Element, error) {
	var all []Element
	for _, set := range sets {
		elements, err := c.setElements(f, set)
		if err != nil {
			return nil, fmt.Errorf("list set %s of table %s %s: %w", set, f, tableName, err)
		}
		all = append(all, elements...)
	}
	return all, nil
}

// Add makes sure that the elements are there, and returns an error slot for
// each. In a map it replaces an element of the same key.
func (c *Client) Add(elements []Element) []error {
	errs := writeEach(elements, "add", func(some []Element) error {
		err := write(some, (*nftables.Conn).SetAddElements)
		if len(some) == 1 && hasOtherTarget(err) {
			return write(some, deleteKeys, (*nftables.Conn).SetAddElements)
		}
		return err
	})
	return c.updateOwned(elements, true, errs)
}

// Remove makes sure that the elements are gone, and returns an error slot for
// each. In a map it leaves an element of the same key with another target.
func (c *Client) Remove(elements []Element) []error {
	errs := writeEach(elements, "remove", func(some []Element) error {
		// Deleting a missing element would fail the whole transaction, so add it first.
		err := write(some, (*nftables.Conn).SetAddElements, deleteKeys)
		if len(some) == 1 && (hasOtherTarget(err) || errors.Is(err, unix.ENOENT)) {
			return nil
		}
		return err
	})
	return c.updateOwned(elements, false, errs)
}

// hasOtherTarget recognises a clash in a map, which is EBUSY before Linux 5.9.
func hasOtherTarget(err error) bool { return errors.Is(err, unix.EEXIST) || errors.Is(err, unix.EBUSY) }

// elementsPerTransaction keeps a message's list of elements under 64 KiB.
const elementsPerTransaction = 512

// writeEach writes elements in few transactions. One that the kernel rejects is
// repeated element by element, so that each error is its own element's.
func writeEach(elements []Element, verb string, attempt func([]Element) error) []error {
	errs := make([]error, 0, len(elements))
	for some := range slices.Chunk(elements, elementsPerTransaction) {
		shared := attempt(some)
		divisible := len(some) > 1 && (hasOtherTarget(shared) || errors.Is(shared, unix.ENOENT))
		for i, element := range some {
			err := shared
			if divisible {
				err = attempt(some[i : i+1])
			}
			if err != nil {
				err = fmt.Errorf("%s nftables element %s: %w", verb, element, err)
			}
			errs = append(errs, err)
		}
	}
	return errs
}

// step queues one kind of change to a set's elements.
type step func(*nftables.Conn, *nftables.Set, []nftables.SetElement) error

func deleteKeys(conn *nftables.Conn, set *nftables.Set, raws []nftables.SetElement) error {
	keys := make([]nftables.SetElement, len(raws))
	for i, raw := range raws {
		keys[i].Key = raw.Key
	}
	return conn.SetDeleteElements(set, keys)
}

// write takes the elements through the steps in one transaction.
func write(elements []Element, steps ...step) error {
	type place struct {
		family family
		set    Set
	}
	groups := map[place][]nftables.SetElement{}
	for _, element := range elements {
		at := place{familyOf(element.Key.Addr.Addr()), element.Set}
		groups[at] = append(groups[at], element.encode())
	}
	return transact(func(conn *nftables.Conn) error {
		for at, raws := range groups {
			for _, queue := range steps {
				if err := queue(conn, at.family.set(at.set), raws); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
