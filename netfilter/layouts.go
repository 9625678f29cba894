package netfilter

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// layout reads and writes the elements of a set that is more than a hash of keys and values. Each method works in one IP family.
// add and remove make one transaction, and keep the promises of Client.Add and Client.Remove.
type layout interface {
	// define completes the description of a set whose key is a frontend.
	define(set *nftables.Set, f nft.Family)
	list(kernel *nft.Client, f nft.Family, set Set) ([]Element, error)
	add(kernel *nft.Client, f nft.Family, set Set, elements []Element) error
	remove(kernel *nft.Client, f nft.Family, set Set, elements []Element) error
}

// writeInOrder writes elements in the order of SetSpec.order, or in the reverse order if they are to be removed.
// It calls plain for the elements of the sets without a layout. It returns one error, or nil, for each element.
//
// If adding a pool's mark or chain fails, the later elements that lead to pools are not added: a packet would get no mark, or keep it.
func (c *Client) writeInOrder(elements []Element, add bool, plain func([]Element) []error) []error {
	type batch struct {
		order  int
		toPool bool
		set    Set        // only with a layout
		family nft.Family // only with a layout
	}
	indexes := map[batch][]int{}
	for i, e := range elements {
		b := batch{order: setSpecs[e.Set].order, toPool: e.Set.leadsToPool()}
		if setSpecs[e.Set].layout != nil {
			b.set = e.Set
			b.family = nft.FamilyOf(e.Key.Addr.Addr())
		}
		indexes[b] = append(indexes[b], i)
	}
	batches := slices.SortedFunc(maps.Keys(indexes), func(a, b batch) int { return a.order - b.order })
	if !add {
		slices.Reverse(batches)
	}

	errs := make([]error, len(elements))
	var poolErr error
	for _, b := range batches {
		if add && b.toPool && poolErr != nil {
			for _, i := range indexes[b] {
				errs[i] = poolErr
			}
			continue
		}
		some := make([]Element, len(indexes[b]))
		for n, i := range indexes[b] {
			some[n] = elements[i]
		}
		write := plain
		if setSpecs[b.set].layout != nil {
			write = func(some []Element) []error { return c.writeWithLayout(b.family, b.set, some, add) }
		}
		for n, err := range write(some) {
			errs[indexes[b][n]] = err
			if b.order < 0 {
				poolErr = cmp.Or(poolErr, err)
			}
		}
	}
	return errs
}

func (c *Client) writeWithLayout(f nft.Family, set Set, elements []Element, add bool) []error {
	l := setSpecs[set].layout
	if add {
		return writeEach(elements, "add", func(some []Element) error { return l.add(c.kernel, f, set, some) })
	}
	return writeEach(elements, "remove", func(some []Element) error { return l.remove(c.kernel, f, set, some) })
}

// listItems lists a set of our main table. decode is as for decodeItems.
func listItems(kernel *nft.Client, f nft.Family, set Set, decode func(item []byte) (Element, bool)) ([]Element, error) {
	return nft.ListElements(kernel, f, TableName, set.String(), func(attrs []byte) []Element { return decodeItems(attrs, decode) })
}

// encodeKey is the inverse of DecodeKey.
func encodeKey(key ipvs.Key) []byte {
	data := append(key.Addr.Addr().AsSlice(), byte(key.Protocol), 0, 0, 0)
	return append(binary.BigEndian.AppendUint16(data, key.Addr.Port()), 0, 0)
}

// loadValue looks the key in the first registers up in a map, and loads its value. The rule ends if the map lacks the key.
func (s Set) loadValue(into uint32) *expr.Lookup {
	return &expr.Lookup{SourceRegister: nft.Register, SetName: s.String(), DestRegister: into, IsDestRegSet: true}
}

// hasKey matches if the key in the first registers is in a map. Before Linux 6.5 a rule cannot merely test a map.
// So it loads the value, and compares that with zero, which none of our maps holds.
func (s Set) hasKey(f nft.Family) nft.Clause {
	return nft.Clause{s.loadValue(nft.Register), nft.Compare(expr.CmpOpNeq, make([]byte, min(s.definition(f).DataType.Bytes, unix.NFT_REG_SIZE)))}
}

// verdict jumps to the chain that a verdict map has for the key in the first registers.
func (s Set) verdict() nft.Clause { return nft.Clause{s.loadValue(unix.NFT_REG_VERDICT)} }

// readFixedTable lists our main table without the chains that belong to elements (pools_choice.go).
func (c *Client) readFixedTable(f nft.Family) (nft.ListedTable, error) {
	table, err := c.kernel.ReadTable(f, TableName)
	ofElement := func(chain string) bool {
		_, ok := setOfChain(chain)
		return ok
	}
	table.Chains = slices.DeleteFunc(table.Chains, func(chain nft.ListedChain) bool { return ofElement(chain.Name) })
	table.Rules = slices.DeleteFunc(table.Rules, func(rule nft.ListedRule) bool { return ofElement(rule.Chain) })
	if err != nil {
		return table, fmt.Errorf("read nftables family %s: %w", f, err)
	}
	return table, nil
}
