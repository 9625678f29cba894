package netfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// ownedTableName names a second table, which holds a copy of the guard: the chains that enforce source ranges.
// The table has the flag "owner" (Linux 5.12), so "nft flush ruleset" does not delete it, and source ranges still hold after a flush.
// The kernel deletes such a table when the socket that made it closes. So the main table, which must outlive the proxy, cannot have the flag.
const ownedTableName = TableName + "-guard"

const nftTableOwner = 0x2 // NFT_TABLE_F_OWNER

// ownedTable is one family's table with the copy of the guard. The table sees every packet,
// so it is in the kernel only while some frontend (an address and port of a Service) has source ranges.
type ownedTable struct {
	nft.Family

	// lost is set while a failed write has removed the table. Status reads it without the mutex.
	lost atomic.Bool

	mu          sync.Mutex // protects the rest, and keeps all writes on one socket
	rules       *Ruleset   // nil before Install
	elements    map[Element]struct{}
	socket      *nlsock.Client // nil while there is no table
	unsupported bool
}

// ownedRules returns the rules of the owned table. They are the guard alone, with no Extension's rules.
func (r *Ruleset) ownedRules() *Ruleset {
	guardOnly := &Ruleset{Family: r.Family, indexes: r.indexes, lacking: r.lacking}
	guards := guardOnly.guards()
	network, node := guardOnly.guardHooks()
	network.Add(nft.CtState(nft.EstablishedOrRelated), nft.Accept)
	network.Add(nft.GoTo(guards.network.whole.Name))
	node.Add(nft.CtState(nft.EstablishedOrRelated), nft.Accept)
	node.Add(nft.GoTo(guards.node.whole.Name))
	return guardOnly
}

// install replaces the table's rules, and adds the guarded frontends that the main table has.
func (t *ownedTable) install(rules *Ruleset, guarded []Element) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rules = rules
	for _, element := range guarded {
		t.elements[element] = struct{}{}
	}
	return t.write(t.queueAll)
}

// update adds or removes the elements that are in this family's set Guarded. It ignores all other elements.
func (t *ownedTable) update(elements []Element, add bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var changed []Element
	for _, element := range elements {
		if _, has := t.elements[element]; t.holds(element) && has != add {
			changed = append(changed, element)
			delete(t.elements, element)
			if add {
				t.elements[element] = struct{}{}
			}
		}
	}
	switch {
	case t.socket == nil:
		return t.write(t.queueAll)
	case add:
		return t.write(func(conn *nftables.Conn) error {
			return t.queueElements(conn, changed, (*nftables.Conn).SetAddElements)
		})
	default:
		return t.write(func(conn *nftables.Conn) error { return t.queueElements(conn, changed, deleteKeys) })
	}
}

func (t *ownedTable) holds(e Element) bool {
	return e.Set == Guarded && nft.FamilyOf(e.Key.Addr.Addr()) == t.Family
}

func (t *ownedTable) wanted() bool { return !t.unsupported && t.rules != nil && len(t.elements) > 0 }

// write runs build as a transaction on the table, and creates the table first if it must. If the table is not wanted, or the write fails,
// write deletes the table by closing its socket. A kernel without the flag "owner" gets no table, and that is no error.
func (t *ownedTable) write(build func(*nftables.Conn) error) (err error) {
	defer func() { t.lost.Store(t.wanted() && t.socket == nil) }()
	if t.wanted() && t.socket == nil {
		t.socket = nlsock.New(unix.NETLINK_NETFILTER)
		if err = t.create(); errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP) {
			t.unsupported = true
			err = nil
		}
	}
	if t.wanted() && err == nil {
		if err = nft.TransactOn(t.socket, build); err == nil {
			return nil
		}
	}
	t.closeSocket()
	if err != nil {
		return fmt.Errorf("write nftables table %s %s: %w", t.Family, ownedTableName, err)
	}
	return nil
}

// create creates the empty table. It encodes the messages itself, because google/nftables cannot set a table's flags.
func (t *ownedTable) create() error {
	var batch nlsock.Batch
	subsystem := binary.BigEndian.AppendUint16([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0}, unix.NFNL_SUBSYS_NFTABLES)
	batch.Begin(unix.NFNL_MSG_BATCH_BEGIN, 0, subsystem)
	// Anyone may have left a plain table of this name, as by loading a saved ruleset.
	for _, step := range []struct {
		msg   uint16
		flags uint32
	}{{unix.NFT_MSG_NEWTABLE, 0}, {unix.NFT_MSG_DELTABLE, 0}, {unix.NFT_MSG_NEWTABLE, nftTableOwner}} {
		batch.BeginNetfilter(unix.NFNL_SUBSYS_NFTABLES, step.msg, 0, byte(t.Number))
		batch.String(unix.NFTA_TABLE_NAME, ownedTableName)
		batch.BigUint32(unix.NFTA_TABLE_FLAGS, step.flags)
	}
	batch.Begin(unix.NFNL_MSG_BATCH_END, 0, subsystem)
	return t.socket.Commit(&batch)
}

func (t *ownedTable) guarded() *nftables.Set {
	set := Guarded.definition(t.Family)
	set.Table = t.Table(ownedTableName)
	set.ID = 1
	return set
}

func (t *ownedTable) queueAll(conn *nftables.Conn) error {
	table := t.Table(ownedTableName)
	conn.FlushTable(table)
	if err := nft.QueueSets(conn, table, []*nftables.Set{t.guarded()}, t.rules.rejectionSets()); err != nil {
		return err
	}
	nft.QueueChains(conn, table, t.rules.chains)
	return t.queueElements(conn, slices.Collect(maps.Keys(t.elements)), (*nftables.Conn).SetAddElements)
}

func (t *ownedTable) queueElements(conn *nftables.Conn, elements []Element, queue step) error {
	for some := range slices.Chunk(elements, nft.ElementsPerTransaction) {
		raws := make([]nftables.SetElement, len(some))
		for i, element := range some {
			raws[i] = element.encode()
		}
		if err := queue(conn, t.guarded(), raws); err != nil {
			return err
		}
	}
	return nil
}

// close deletes the table and forgets its rules and elements. Only install can bring the table back.
func (t *ownedTable) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rules = nil
	clear(t.elements)
	t.lost.Store(false)
	t.closeSocket()
}

func (t *ownedTable) closeSocket() {
	if t.socket != nil {
		t.socket.Close()
		t.socket = nil
	}
}

// updateOwned repeats an Add or a Remove in the owned tables. errs has one entry for each element, and gets the new failures.
func (c *Client) updateOwned(elements []Element, add bool, errs []error) []error {
	for _, table := range c.owned {
		if !slices.ContainsFunc(elements, table.holds) {
			continue
		}
		err := table.update(elements, add)
		for i, element := range elements {
			if table.holds(element) && errs[i] == nil {
				errs[i] = err
			}
		}
	}
	return errs
}
