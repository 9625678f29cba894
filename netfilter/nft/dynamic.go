package nft

import (
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// DynamicSet is a set that rules write to. Traffic can fill it only up to its Size.
//
// Its methods return clauses. Their argument key is a clause that loads an element's key into the first registers.
// A write to a set that is full fails, and ends the rule like a match that fails.
type DynamicSet struct {
	Name    string
	Key     nftables.SetDatatype
	Data    nftables.SetDatatype // only a map has it
	Size    uint32
	Timeout time.Duration // 0 if elements do not expire
}

// In describes the set to the kernel, as a set of one table.
func (s DynamicSet) In(table *nftables.Table) *nftables.Set {
	return &nftables.Set{
		Table: table, Name: s.Name, KeyType: s.Key, IsMap: s.Data.Bytes > 0, DataType: s.Data,
		Dynamic: true, Size: s.Size, HasTimeout: s.Timeout > 0, Timeout: s.Timeout,
	}
}

// ElementsPerTransaction keeps a message's list of elements under 64 KiB, the limit of a netlink attribute.
const ElementsPerTransaction = 512

// QueueSets queues the creation of a table's sets. A set that exists keeps its elements.
// The sets get the IDs from 1 up, which must be unique within the transaction.
func QueueSets(conn *nftables.Conn, table *nftables.Table, sets []*nftables.Set, dynamic []DynamicSet) error {
	sets = slices.Clone(sets)
	for _, set := range dynamic {
		sets = append(sets, set.In(table))
	}
	for i, set := range sets {
		set.Table = table
		set.ID = uint32(i + 1)
		if err := conn.AddSet(set, nil); err != nil {
			return err
		}
	}
	return nil
}

// dynsetDelete is NFT_DYNSET_OP_DELETE.
const dynsetDelete = 2

// Has matches if the key is in the set. If the element has a counter, that counts the packet.
func (s DynamicSet) Has(key Clause) Clause {
	return slices.Concat(key, Clause{&expr.Lookup{SourceRegister: Register, SetName: s.Name}})
}

// Lacks matches if the key is not in the set.
func (s DynamicSet) Lacks(key Clause) Clause {
	return slices.Concat(key, Clause{&expr.Lookup{SourceRegister: Register, SetName: s.Name, Invert: true}})
}

// Count adds an element with a counter. For an element that exists, it counts the packet and leaves the timeout running.
func (s DynamicSet) Count(key Clause) Clause {
	return s.write(key, unix.NFT_DYNSET_OP_ADD, &expr.Counter{})
}

// Update adds an element, or restarts the timeout of an element that exists.
func (s DynamicSet) Update(key Clause) Clause { return s.write(key, unix.NFT_DYNSET_OP_UPDATE) }

// UpdateAndCount is Update for an element with a counter. It counts the packet.
func (s DynamicSet) UpdateAndCount(key Clause) Clause {
	return s.write(key, unix.NFT_DYNSET_OP_UPDATE, &expr.Counter{})
}

// WithinRate is Update for an element with a rate limit of its own. It matches a packet that is within that limit.
func (s DynamicSet) WithinRate(key Clause, perSecond uint64, burst uint32) Clause {
	return s.write(key, unix.NFT_DYNSET_OP_UPDATE, &expr.Limit{Type: expr.LimitTypePkts, Rate: perSecond, Unit: expr.LimitTimeSecond, Burst: burst})
}

// Delete deletes an element of a set that is no map.
func (s DynamicSet) Delete(key Clause) Clause { return s.write(key, dynsetDelete) }

// Put adds an element to a map, and leaves an existing element unchanged.
// The key must be in the first registers, and the value in those from valueRegister on.
func (s DynamicSet) Put(valueRegister uint32) Clause {
	return Clause{&expr.Dynset{SrcRegKey: Register, SrcRegData: valueRegister, SetName: s.Name, Operation: unix.NFT_DYNSET_OP_ADD}}
}

func (s DynamicSet) write(key Clause, operation uint32, perElement ...expr.Any) Clause {
	return slices.Concat(key, Clause{&expr.Dynset{SrcRegKey: Register, SetName: s.Name, Operation: operation, Exprs: perElement}})
}

// DeleteFromMap deletes the element whose key is in the first registers.
//
// nft_dynset_init demands a value for every operation on a map. The key's register serves as that value,
// because nft 1.0 aborts on listing a lookup's result there.
func (s DynamicSet) DeleteFromMap() Clause {
	return Clause{&expr.Dynset{SrcRegKey: Register, SrcRegData: Register, SetName: s.Name, Operation: dynsetDelete}}
}

// PopFromMap loads the value of the element whose key is in the first registers, and deletes the element.
// The value goes to the registers that start at into. The rule ends if there is no such element.
func (s DynamicSet) PopFromMap(into uint32) Clause {
	load := &expr.Lookup{SourceRegister: Register, SetName: s.Name, DestRegister: into, IsDestRegSet: true}
	return append(Clause{load}, s.DeleteFromMap()...)
}

// DynamicElement is an element of a DynamicSet, as the kernel lists it.
type DynamicElement struct {
	Key     []byte
	Age     time.Duration // since its timeout began
	Packets uint64        // only if the element has a counter
}

// DynamicElements lists the elements of a set that have not expired. A missing set has none.
// An interrupted dump is not repeated: the set changes all the time, and the next poll sees what this one misses.
func (c *Client) DynamicElements(f Family, table string, set DynamicSet) ([]DynamicElement, error) {
	found, _, err := queryOnce(c, f, unix.NFT_MSG_GETSETELEM, unix.NLM_F_DUMP, setNamed(table, set.Name), set.decode)
	return found, err
}

func (s DynamicSet) decode(attrs []byte) (elements []DynamicElement) {
	for _, item := range nlsock.Attrs(nlsock.Find(attrs, unix.NFTA_SET_ELEM_LIST_ELEMENTS)) {
		left := time.Duration(nlsock.BigUint(nlsock.Find(item, unix.NFTA_SET_ELEM_EXPIRATION))) * time.Millisecond
		if left > 0 { // older kernels list expired elements too
			elements = append(elements, DynamicElement{
				Key:     slices.Clone(FindPath(item, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE)),
				Age:     s.Timeout - left,
				Packets: nlsock.BigUint(FindPath(item, unix.NFTA_SET_ELEM_EXPR, unix.NFTA_EXPR_DATA, unix.NFTA_COUNTER_PACKETS)),
			})
		}
	}
	return elements
}
