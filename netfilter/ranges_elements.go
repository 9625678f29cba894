package netfilter

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// RangeElement returns the element of PortRanges that gives the ports from first to last to a frontend.
func RangeElement(frontend ipvs.Key, first, last uint16) Element {
	start := ipvs.Key{Addr: netip.AddrPortFrom(frontend.Addr.Addr(), first), Protocol: frontend.Protocol}
	return Element{Set: PortRanges, Key: start, LastPort: last, Target: frontend.Addr}
}

// rangeLayout is the layout of PortRanges: an interval map from an address, a protocol and a range of ports to a port.
type rangeLayout struct{}

func (rangeLayout) define(set *nftables.Set, _ nft.Family) {
	set.Interval = true
	set.Concatenation = true
	set.IsMap = true
	set.DataType = nftables.MustConcatSetType(nftables.TypeInetService, nftables.TypeInetService) // see loadRangeKey
}

func (rangeLayout) encode(e Element) nftables.SetElement {
	end := e.Key
	end.Addr = netip.AddrPortFrom(end.Addr.Addr(), e.LastPort)
	port := append(binary.BigEndian.AppendUint16(nil, e.Target.Port()), 0, 0)
	return nftables.SetElement{Key: encodeKey(e.Key), KeyEnd: encodeKey(end), Val: slices.Concat(port, port)}
}

func (rangeLayout) list(kernel *nft.Client, f nft.Family, set Set) ([]Element, error) {
	return listItems(kernel, f, set, func(item []byte) (Element, bool) {
		first, ok := DecodeKey(f, nft.FindPath(item, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE))
		last, hasEnd := DecodeKey(f, nft.FindPath(item, nftables.NFTA_SET_ELEM_KEY_END, unix.NFTA_DATA_VALUE))
		if !hasEnd {
			last = first
		}
		value := nft.FindPath(item, unix.NFTA_SET_ELEM_DATA, unix.NFTA_DATA_VALUE)
		port := nlsock.BigUint16(value[:min(len(value), 2)])
		return Element{Set: set, Key: first, LastPort: last.Addr.Port(), Target: netip.AddrPortFrom(first.Addr.Addr(), port)}, ok
	})
}

// add deletes the ranges that overlap a new range, in the same transaction: the kernel refuses an overlap.
// Reading the whole map does not change the order of the cost, because the kernel copies the map for every transaction (pipapo_clone).
func (l rangeLayout) add(kernel *nft.Client, f nft.Family, set Set, elements []Element) error {
	have, err := l.list(kernel, f, set)
	if err != nil {
		return err
	}
	missing := slices.DeleteFunc(slices.Clone(elements), func(e Element) bool { return slices.Contains(have, e) })
	inTheWay := slices.DeleteFunc(have, func(old Element) bool { return !slices.ContainsFunc(missing, old.overlaps) })
	return l.replace(set.definition(f), inTheWay, missing)
}

func (l rangeLayout) remove(kernel *nft.Client, f nft.Family, set Set, elements []Element) error {
	have, err := l.list(kernel, f, set)
	if err != nil {
		return err
	}
	return l.replace(set.definition(f), slices.DeleteFunc(have, func(e Element) bool { return !slices.Contains(elements, e) }), nil)
}

func (l rangeLayout) replace(set *nftables.Set, old, added []Element) error {
	return nft.Transact(func(conn *nftables.Conn) error {
		for _, e := range old {
			raw := l.encode(e)
			if err := conn.SetDeleteElements(set, []nftables.SetElement{{Key: raw.Key, KeyEnd: raw.KeyEnd}}); err != nil {
				return err
			}
		}
		for _, e := range added {
			if err := conn.SetAddElements(set, []nftables.SetElement{l.encode(e)}); err != nil {
				return err
			}
		}
		return nil
	})
}

// overlaps reports whether two elements of PortRanges have a port in common.
func (e Element) overlaps(other Element) bool {
	return e.Key.Addr.Addr() == other.Key.Addr.Addr() && e.Key.Protocol == other.Key.Protocol &&
		e.Key.Addr.Port() <= other.LastPort && other.Key.Addr.Port() <= e.LastPort
}
