package netfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Element is one element of one set.
type Element struct {
	Set    Set
	Key    ipvs.Key       // under AddressKey and AddressPairKey, only its address counts
	Target netip.AddrPort // the value in a map; under AddressPairKey, its address is the second of the pair

	LastPort uint16     // only in PortRanges, where Key has the first port
	Choice   PoolChoice // only in ChoosePool and ChoosePoolByOriginalPort
}

// AddressElement returns the element for an address, in a set whose keys start with an address alone.
func AddressElement(set Set, addr netip.Addr) Element {
	return Element{Set: set, Key: ipvs.Key{Addr: netip.AddrPortFrom(addr, 0)}}
}

func (e Element) String() string {
	switch {
	case e.Set.holdsMarks():
		return fmt.Sprint(e.Set, " ", e.Key, " of ", ipvs.Key{Addr: e.Key.Addr, Protocol: e.Key.Protocol})
	case e.Set == PortRanges:
		return fmt.Sprint(e.Set, " ", e.Key, "-", e.LastPort, " -> ", e.Target)
	case e.Choice != PoolChoice{}:
		return fmt.Sprint(e.Set, " ", e.Key, " -> ", e.Choice)
	case e.Set.holdsAddrs():
		return fmt.Sprint(e.Set, " ", e.Key.Addr.Addr())
	case e.Set.holdsPairs():
		return fmt.Sprint(e.Set, " ", e.Key.Addr.Addr(), " -> ", e.Target.Addr())
	case e.Set.holdsSourceRanges():
		return fmt.Sprint(e.Set, " ", e.Key.Addr.Addr(), " from ", e.SourceRange())
	case e.Set.isMap():
		return fmt.Sprint(e.Set, " ", e.Key, " -> ", e.Target)
	default:
		return fmt.Sprint(e.Set, " ", e.Key)
	}
}

// encode lays an element out as the rules load its key: each field is padded to 32 bits.
func (e Element) encode() nftables.SetElement {
	if e.Set.holdsSourceRanges() {
		return e.encodeSourceRange()
	}
	if e.Set.holdsMarks() {
		return nftables.SetElement{Key: nft.Native32(e.Key.Fwmark), Val: encodeKey(e.Key)}
	}
	appendPort := func(data []byte, port uint16) []byte { return append(binary.BigEndian.AppendUint16(data, port), 0, 0) }
	raw := nftables.SetElement{Key: e.Key.Addr.Addr().AsSlice()}
	if e.Set.holdsPairs() {
		raw.Key = append(raw.Key, e.Target.Addr().AsSlice()...)
	} else if !e.Set.holdsAddrs() {
		raw.Key = encodeKey(e.Key)
	}
	if e.Set.isTagged() {
		tag := setSpecs[e.Set].Tag(e.Target.Addr())
		raw.Key = append(raw.Key, tag[:]...)
	}
	if e.Set.isMap() {
		raw.Val = appendPort(e.Target.Addr().AsSlice(), e.Target.Port())
	}
	return raw
}

// DecodeKey decodes a key of the type nft.Family.KeyType. It answers false if data has the wrong length.
func DecodeKey(f nft.Family, data []byte) (ipvs.Key, bool) {
	n := int(f.AddrLen)
	if len(data) != n+8 {
		return ipvs.Key{}, false
	}
	return ipvs.Key{Addr: addrPort(f, data, binary.BigEndian.Uint16(data[n+4:])), Protocol: ipvs.Protocol(data[n])}, true
}

func addrPort(f nft.Family, data []byte, port uint16) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(data[:f.AddrLen])
	return netip.AddrPortFrom(addr, port)
}

func decodeElement(f nft.Family, set Set, raw nftables.SetElement) (element Element, ok bool) {
	n := int(f.AddrLen)
	switch {
	case set.holdsAddrs():
		if ok = len(raw.Key) == n; ok {
			element.Key.Addr = addrPort(f, raw.Key, 0)
		}
	case set.holdsPairs():
		if ok = len(raw.Key) == 2*n; ok {
			element.Key.Addr = addrPort(f, raw.Key, 0)
			element.Target = addrPort(f, raw.Key[n:], 0)
		}
	case set.holdsSourceRanges():
		return decodeSourceRange(f, set, raw.Key)
	case set.holdsMarks():
		element.Key, ok = DecodeKey(f, raw.Val)
		element.Key.Fwmark = nlsock.Uint32(raw.Key)
	case set.isTagged():
		element.Key, ok = DecodeKey(f, raw.Key[:max(len(raw.Key)-4, 0)])
	default:
		element.Key, ok = DecodeKey(f, raw.Key)
	}
	if !ok || set.isMap() && len(raw.Val) != n+4 {
		return Element{}, false
	}
	element.Set = set
	if set.isMap() {
		element.Target = addrPort(f, raw.Val, binary.BigEndian.Uint16(raw.Val[n:]))
	}
	return element, true
}

// Elements lists the elements of all Sets, except the expiring sets that Bypass writes. A missing table or set has no elements.
func (c *Client) Elements(withIPv6 bool) ([]Element, error) {
	var all []Element
	for _, f := range nft.Families(withIPv6) {
		elements, err := c.elementsOf(f, countedSets()...)
		if err != nil {
			return nil, err
		}
		all = append(all, elements...)
	}
	return all, nil
}

// ElementsIn lists the elements of one Set in one family. A missing table or set has no elements.
func (c *Client) ElementsIn(f nft.Family, set Set) ([]Element, error) { return c.elementsOf(f, set) }

func (c *Client) elementsOf(f nft.Family, sets ...Set) ([]Element, error) {
	var all []Element
	for _, set := range sets {
		list := listPlain
		if l := setSpecs[set].layout; l != nil {
			list = l.list
		}
		elements, err := list(c.kernel, f, set)
		if err != nil {
			return nil, fmt.Errorf("list set %s of table %s %s: %w", set, f, TableName, err)
		}
		all = append(all, elements...)
	}
	return all, nil
}

// Add makes sure that the elements are in their sets. It returns one error, or nil, for each element.
// In a map it replaces an element with the same key. In PortRanges it replaces the ranges that overlap.
func (c *Client) Add(elements []Element) []error {
	return c.updateOwned(elements, true, c.writeInOrder(elements, true, addPlain))
}

func addPlain(elements []Element) []error {
	return writeEach(elements, "add", func(some []Element) error {
		err := write(some, (*nftables.Conn).SetAddElements)
		if len(some) == 1 && hasOtherTarget(err) {
			return write(some, deleteKeys, (*nftables.Conn).SetAddElements)
		}
		return err
	})
}

// Remove makes sure that the elements are gone. It returns one error, or nil, for each element.
// In a map it keeps an element that has the same key and another target.
func (c *Client) Remove(elements []Element) []error {
	return c.updateOwned(elements, false, c.writeInOrder(elements, false, removePlain))
}

func removePlain(elements []Element) []error {
	return writeEach(elements, "remove", func(some []Element) error {
		// Deleting a missing element would fail the whole transaction, so add it first.
		err := write(some, (*nftables.Conn).SetAddElements, deleteKeys)
		if len(some) == 1 && (hasOtherTarget(err) || errors.Is(err, unix.ENOENT)) {
			return nil
		}
		return err
	})
}

// hasOtherTarget recognises the error of nft_add_set_elem for a key that a map has with another value. That is EEXIST, or EBUSY before Linux 5.9.
func hasOtherTarget(err error) bool { return errors.Is(err, unix.EEXIST) || errors.Is(err, unix.EBUSY) }

// writeEach writes elements in few transactions, and returns one error, or nil, for each element.
// If a single element may have made the kernel reject a transaction, its elements are tried again one by one.
func writeEach(elements []Element, verb string, attempt func([]Element) error) []error {
	errs := make([]error, 0, len(elements))
	for some := range slices.Chunk(elements, nft.ElementsPerTransaction) {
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

// write applies each step to the elements, all in one transaction.
func write(elements []Element, steps ...step) error {
	type place struct {
		Family nft.Family
		set    Set
	}
	groups := map[place][]nftables.SetElement{}
	for _, element := range elements {
		at := place{nft.FamilyOf(element.Key.Addr.Addr()), element.Set}
		groups[at] = append(groups[at], element.encode())
	}
	return nft.Transact(func(conn *nftables.Conn) error {
		for at, raws := range groups {
			for _, queue := range steps {
				if err := queue(conn, at.set.definition(at.Family), raws); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func listPlain(kernel *nft.Client, f nft.Family, set Set) ([]Element, error) {
	return nft.ListElements(kernel, f, TableName, set.String(), func(attrs []byte) []Element { return decodeElements(f, set, attrs) })
}

func decodeElements(f nft.Family, set Set, attrs []byte) []Element {
	return decodeItems(attrs, func(item []byte) (Element, bool) {
		return decodeElement(f, set, nftables.SetElement{
			Key: nft.FindPath(item, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE),
			Val: nft.FindPath(item, unix.NFTA_SET_ELEM_DATA, unix.NFTA_DATA_VALUE),
		})
	})
}

// decodeItems decodes a message with a list of elements. decode gets the netlink attributes of each element, and answers false to skip it.
func decodeItems(attrs []byte, decode func(item []byte) (Element, bool)) (elements []Element) {
	for _, item := range nlsock.Attrs(nlsock.Find(attrs, unix.NFTA_SET_ELEM_LIST_ELEMENTS)) {
		if element, ok := decode(item); ok {
			elements = append(elements, element)
		}
	}
	return elements
}
