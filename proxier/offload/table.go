package offload

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

const tableName = netfilter.TableName + "-offload"

var flowtable = nft.Flowtable{Family: nft.Inet, Table: tableName, Name: "long-flows"}

// accounting is the sysctl that has conntrack count packets. The clause isLong turns it on.
// If it was off before, the table has the empty chain accountingWasOff, so that a later process can turn it off again.
const (
	accounting       = "/proc/sys/net/netfilter/nf_conntrack_acct"
	accountingWasOff = "accounting-was-off"
)

// Table is the nftables table that has the flowtable, for both IP families. It implements Flowtable.
//
// A kernel may be built without flowtables. In our main table, they would then fail the rules of all Services.
type Table struct {
	kernel *nft.Client

	// mu orders the writes of the loop and of FollowLinks, and guards wasOff.
	mu sync.Mutex
	// wasOff remembers the chain accountingWasOff through a flush of the ruleset.
	wasOff bool
}

// NewTable returns a Table. It writes nothing.
func NewTable(kernel *nft.Client) *Table { return &Table{kernel: kernel} }

// Name returns the table's name, with its family.
func (*Table) Name() string { return "nftables table inet " + tableName }

// The sets of the flows of which a request, or a reply, has lately passed all chains of the forward hook. The key is conntrack's ID.
var (
	requests = nft.DynamicSet{Name: "requests", Key: nftables.TypeMark, Size: 65535, Timeout: 2 * time.Second}
	replies  = nft.DynamicSet{Name: "replies", Key: nftables.TypeMark, Size: 65535, Timeout: 2 * time.Second}
)

// ctKeyID is NFT_CT_ID.
const ctKeyID = 23

// chains offload a flow once a packet has passed in each direction. One packet is not enough:
// the flowtable takes both directions, and a neighbour may drop only the other one.
func chains() []*nft.Chain {
	id := nft.Clause{&expr.Ct{Key: ctKeyID, Register: nft.Register}}
	offload := nft.Clause{&expr.FlowOffload{Name: flowtable.Name}}
	r := &netfilter.Ruleset{Family: nft.Inet}
	long := r.Chain("long-flow")
	long.Add(nft.IsRequest, requests.Update(id), replies.Has(id), offload)
	long.Add(nft.IsReply, replies.Update(id), requests.Has(id), offload)
	r.BaseChain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, offloadInForward).
		Add(nft.PriorityIs(offloadPriority), nft.ChangePriority(0), nft.GoTo(long.Name))
	return r.Chains()
}

// queueTable queues the content of a table that is new.
func queueTable(conn *nftables.Conn, name string) error {
	table := conn.AddTable(nft.Inet.Table(name))
	nft.Flowtable{Family: nft.Inet, Table: name, Name: flowtable.Name}.Queue(conn)
	err := nft.QueueSets(conn, table, nil, []nft.DynamicSet{requests, replies})
	nft.QueueChains(conn, table, chains())
	return err
}

// Ensure writes the table, unless it is intact, and gives the flowtable the node's devices. An intact table keeps its flows.
func (t *Table) Ensure() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	intact, err := t.Intact()
	if err == nil {
		err = t.noteAccounting()
	}
	if err == nil && !intact {
		err = t.replace()
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", t.Name(), err)
	}
	return t.setDevices()
}

func (t *Table) noteAccounting() error {
	value, readErr := os.ReadFile(accounting)
	noted, err := t.hasAccountingNote()
	t.wasOff = t.wasOff || noted || string(value) == "0\n"
	if errors.Is(readErr, os.ErrNotExist) {
		t.wasOff = true // conntrack is not loaded yet, and will start without accounting
		return err
	}
	return errors.Join(readErr, err)
}

func (t *Table) hasAccountingNote() (bool, error) {
	return t.kernel.HasChain(nft.Inet, nft.ChainID{Table: tableName, Name: accountingWasOff})
}

func (t *Table) replace() error {
	return nft.Transact(func(conn *nftables.Conn) error {
		table := conn.AddTable(nft.Inet.Table(tableName))
		conn.DelTable(table)
		err := queueTable(conn, tableName)
		if t.wasOff {
			conn.AddChain(&nftables.Chain{Table: table, Name: accountingWasOff})
		}
		return err
	})
}

// Intact reports whether each chain has as many rules as Ensure has written. The kernel keeps a flowtable while a rule uses it.
func (t *Table) Intact() (bool, error) {
	for _, c := range chains() {
		found, err := t.kernel.Rules(nft.Inet, tableName, c.Name)
		if err != nil || len(found) != len(c.Rules) {
			return false, err
		}
	}
	return true, nil
}

// Delete removes the table, if it exists. It turns conntrack's accounting off if that was off before the table was written.
func (t *Table) Delete() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	noted, err := t.hasAccountingNote()
	if err != nil {
		return err
	}
	t.wasOff = t.wasOff || noted
	if err := t.kernel.RemoveTable(nft.Inet, tableName); err != nil || !t.wasOff {
		return err
	}
	t.wasOff = false
	return os.WriteFile(accounting, []byte("0"), 0)
}
