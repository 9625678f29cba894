package netfilter

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// suspectsTable notes when an endpoint that seems dead answers any client, on an old connection
// too. It has to see every packet, so it exists only while there is such an endpoint.
const suspectsTable = tableName + "-suspects"

const afterSNAT = 110

func (f family) suspects() dynamicSet {
	return dynamicSet{name: "suspects", key: f.addrType(), size: 65535}
}

func (f family) answering() dynamicSet {
	return dynamicSet{name: "answering", key: f.addrType(), size: 65535, timeout: 5 * time.Second}
}

// connections holds the suspects' TCP connections, and segments each with the sequence and acknowledgement numbers that it has had.
func (f family) connections() dynamicSet { return f.connectionSet("connections") }

func (f family) segments() dynamicSet {
	return f.connectionSet("segments", nftables.TypeMark, nftables.TypeMark)
}

func (f family) connectionSet(name string, more ...nftables.SetDatatype) dynamicSet {
	parts := append([]nftables.SetDatatype{f.addrType(), f.addrType(), nftables.TypeInetService}, more...)
	return dynamicSet{name: name, key: nftables.MustConcatSetType(parts...), size: 16384, timeout: time.Minute}
}

func (f family) suspectSets() []dynamicSet {
	return []dynamicSet{f.suspects(), f.answering(), f.connections(), f.segments()}
}

// loadConnection loads the server's address, and the client's address and port. A key of five parts has no room for more.
func (f family) loadConnection(fromServer bool) clause {
	server := f.loadAddr(f.destOffset)
	client := f.loadAddr(f.sourceOffset)
	clientPort := loadSourcePort(0)
	if fromServer {
		server, client = client, server
		clientPort = loadPort(0)
	}
	client.DestRegister = f.wordsAfterAddr(0)
	clientPort.DestRegister = f.wordsAfterAddr(f.addrLen / 4)
	return clause{server, client, clientPort}
}

// The offsets of a TCP segment's sequence and acknowledgement numbers.
const tcpSeqOffset, tcpAckOffset = 4, 8

// listen builds the table's chains. An endpoint that can send but not receive goes on with retransmissions
// and keep-alives, so a TCP segment is an answer only if it sends or acknowledges something new.
func (r *ruleset) listen() {
	source := clause{r.loadAddr(r.sourceOffset)}
	connection := r.loadConnection(true)
	numbers := r.loadConnection(true)
	for i, offset := range [...]uint32{tcpSeqOffset, tcpAckOffset} {
		into := r.wordsAfterAddr(r.addrLen/4 + 1 + uint32(i))
		numbers = append(numbers, &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: 4})
	}

	segment := r.chain("segment")
	segment.add(r.connections().has(connection), r.segments().lacks(numbers), r.answering().update(source))
	segment.add(r.segments().update(numbers), r.connections().update(connection), accept)
	segment.add(r.answering().update(source)) // a set is full, so there is no telling

	reply := r.chain("reply")
	// A firewall can send an ICMP error or a reset in the name of an endpoint that is dead.
	reply.add(ctState(expr.CtStateBitRELATED), accept)
	reply.add(tcpFlags(tcpRST, tcpRST), accept)
	reply.add(protocolIs(ipvs.TCP), goTo(segment.name))
	reply.add(r.answering().update(source))

	r.base("from-suspect", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, beforeDNAT).
		add(r.suspects().has(source), isReply, goTo(reply.name))
	r.base("to-suspect", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, afterSNAT).
		add(r.suspects().has(clause{r.loadAddr(r.destOffset)}), ctState(expr.CtStateBitNEW), protocolIs(ipvs.TCP), r.connections().update(r.loadConnection(false)))
}

// Listen makes these the only addresses whose answers are noted. With none, it removes its tables.
func (c *Client) Listen(suspects []netip.Addr) error {
	for _, f := range families(true) {
		var elements []nftables.SetElement
		for _, addr := range suspects {
			if familyOf(addr) == f {
				elements = append(elements, nftables.SetElement{Key: addr.AsSlice()})
			}
		}
		if err := c.listen(f, elements); err != nil {
			return fmt.Errorf("write nftables table %s %s: %w", f, suspectsTable, err)
		}
	}
	return nil
}

func (c *Client) listen(f family, suspects []nftables.SetElement) error {
	if len(suspects) == 0 {
		return c.removeTable(f, suspectsTable)
	}
	r := &ruleset{family: f}
	table := f.table(suspectsTable)
	r.listen()
	return transact(func(conn *nftables.Conn) error {
		conn.AddTable(table)
		conn.FlushTable(table)
		if err := queueDynamicSets(conn, table, f.suspectSets()); err != nil {
			return err
		}
		queueChains(conn, table, r.chains)
		set := f.suspects().in(table)
		conn.FlushSet(set)
		for some := range slices.Chunk(suspects, elementsPerTransaction) {
			if err := conn.SetAddElements(set, some); err != nil {
				return err
			}
		}
		return nil
	})
}

// Answering tells how long ago each address of Listen last answered, if that was within a few seconds.
func (c *Client) Answering() (map[netip.Addr]time.Duration, error) {
	all := map[netip.Addr]time.Duration{}
	for _, f := range families(true) {
		found, err := c.dynamicElements(f, suspectsTable, f.answering())
		if err != nil {
			return nil, fmt.Errorf("list the answering endpoints in table %s %s: %w", f, suspectsTable, err)
		}
		for _, element := range found {
			if addr, ok := netip.AddrFromSlice(element.key); ok {
				all[addr] = element.age
			}
		}
	}
	return all, nil
}
