package netfilter

import (
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// dynamicSet is a set that rules write to. Traffic can fill it only up to its size.
type dynamicSet struct {
	name    string
	key     nftables.SetDatatype
	data    nftables.SetDatatype // only a map has it
	size    uint32
	timeout time.Duration
}

func (s dynamicSet) in(table *nftables.Table) *nftables.Set {
	return &nftables.Set{
		Table: table, Name: s.name, KeyType: s.key, IsMap: s.data.Bytes > 0, DataType: s.data,
		Dynamic: true, Size: s.size, HasTimeout: s.timeout > 0, Timeout: s.timeout,
	}
}

// dynamicSets returns those that the rules write to.
func (r *ruleset) dynamicSets() (sets []dynamicSet) {
	if r.config.NoteUnanswered {
		sets = r.unansweredSets()
	}
	if r.redirectsLargeDatagrams() {
		sets = append(sets, r.pickedServers())
	}
	if r.tunnel().On {
		sets = append(sets, r.sent(), r.received(), r.openConnections(), r.closingConnections())
	}
	if r.pins() {
		sets = append(sets, pinned)
	}
	if len(r.routedDevices) > 0 {
		sets = append(sets, r.picked())
	}
	return append(sets, r.tftpRequests())
}

func queueDynamicSets(conn *nftables.Conn, table *nftables.Table, sets []dynamicSet) error {
	for i, set := range sets {
		definition := set.in(table)
		definition.ID = uint32(len(allSets) + 1 + i)
		if err := conn.AddSet(definition, nil); err != nil {
			return err
		}
	}
	return nil
}

// dynsetDelete is NFT_DYNSET_OP_DELETE.
const dynsetDelete = 2

// These take a clause that loads a key. A set that is full ends the rule.

func (s dynamicSet) has(key clause) clause {
	return slices.Concat(key, clause{&expr.Lookup{SourceRegister: register, SetName: s.name}})
}

func (s dynamicSet) lacks(key clause) clause {
	return slices.Concat(key, clause{&expr.Lookup{SourceRegister: register, SetName: s.name, Invert: true}})
}

// count adds an element with a counter, and leaves the timeout of one that is there.
func (s dynamicSet) count(key clause) clause {
	return s.write(key, unix.NFT_DYNSET_OP_ADD, &expr.Counter{})
}

// update adds an element, or starts its timeout anew.
func (s dynamicSet) update(key clause) clause { return s.write(key, unix.NFT_DYNSET_OP_UPDATE) }
func (s dynamicSet) delete(key clause) clause { return s.write(key, dynsetDelete) }

// put adds an element to a map, and leaves one that is there. Its key and its value must be loaded.
func (s dynamicSet) put(valueRegister uint32) clause {
	return clause{&expr.Dynset{SrcRegKey: register, SrcRegData: valueRegister, SetName: s.name, Operation: unix.NFT_DYNSET_OP_ADD}}
}

func (s dynamicSet) write(key clause, operation uint32, perElement ...expr.Any) clause {
	return slices.Concat(key, clause{&expr.Dynset{SrcRegKey: register, SetName: s.name, Operation: operation, Exprs: perElement}})
}

// deleteFromMap needs the key loaded, and gives that as the value too. The kernel
// asks for one, and nft 1.0 aborts on listing a lookup's result there.
func (s dynamicSet) deleteFromMap() clause {
	return clause{&expr.Dynset{SrcRegKey: register, SrcRegData: register, SetName: s.name, Operation: dynsetDelete}}
}

// popFromMap moves an element's value to the registers that start at into. It ends the rule if there is no element.
func (s dynamicSet) popFromMap(into uint32) clause {
	load := &expr.Lookup{SourceRegister: register, SetName: s.name, DestRegister: into, IsDestRegSet: true}
	return append(clause{load}, s.deleteFromMap()...)
}

// dynamicElement is an element as the kernel lists it.
type dynamicElement struct {
	key     []byte
	age     time.Duration // since its timeout began
	packets uint64
}

// dynamicElements reads a set once: it changes all the time, and the next poll sees what this one misses.
func (c *Client) dynamicElements(f family, table string, set dynamicSet) ([]dynamicElement, error) {
	found, _, err := queryOnce(c, f, unix.NFT_MSG_GETSETELEM, unix.NLM_F_DUMP, setNamed(table, set.name), set.decode)
	return found, err
}

func (s dynamicSet) decode(attrs []byte) (elements []dynamicElement) {
	for _, item := range nlsock.Attrs(nlsock.Find(attrs, unix.NFTA_SET_ELEM_LIST_ELEMENTS)) {
		left := time.Duration(bigUint(nlsock.Find(item, unix.NFTA_SET_ELEM_EXPIRATION))) * time.Millisecond
		if left > 0 { // older kernels list the expired ones too
			elements = append(elements, dynamicElement{
				key:     slices.Clone(findPath(item, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE)),
				age:     s.timeout - left,
				packets: bigUint(findPath(item, unix.NFTA_SET_ELEM_EXPR, unix.NFTA_EXPR_DATA, unix.NFTA_COUNTER_PACKETS)),
			})
		}
	}
	return elements
}
