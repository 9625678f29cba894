package outlier

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// suspectsTable is a table that notes when a suspect, an endpoint that seems dead, answers any client. Answers on old connections count too.
// The table has to see every packet, so it exists only while there is a suspect.
const suspectsTable = netfilter.TableName + "-suspects"

func suspectAddrs(f nft.Family) nft.DynamicSet {
	return nft.DynamicSet{Name: "suspects", Key: f.AddrType(), Size: 65535}
}

func answeringSet(f nft.Family) nft.DynamicSet {
	return nft.DynamicSet{Name: "answering", Key: f.AddrType(), Size: 65535, Timeout: 5 * time.Second}
}

// suspectConnections holds the suspects' TCP connections.
func suspectConnections(f nft.Family) nft.DynamicSet { return connectionSet(f, "connections") }

// suspectSegments holds each pair of sequence and acknowledgement numbers that a suspect has sent on a connection.
func suspectSegments(f nft.Family) nft.DynamicSet {
	return connectionSet(f, "segments", nftables.TypeMark, nftables.TypeMark)
}

func connectionSet(f nft.Family, name string, more ...nftables.SetDatatype) nft.DynamicSet {
	parts := append([]nftables.SetDatatype{f.AddrType(), f.AddrType(), nftables.TypeInetService}, more...)
	return nft.DynamicSet{Name: name, Key: nftables.MustConcatSetType(parts...), Size: 16384, Timeout: time.Minute}
}

func suspectSets(f nft.Family) []nft.DynamicSet {
	return []nft.DynamicSet{suspectAddrs(f), answeringSet(f), suspectConnections(f), suspectSegments(f)}
}

// loadConnection loads the server's address, the client's address and the client's port. It omits the server's port:
// nft allows a key five parts, and suspectSegments needs two more.
func loadConnection(f nft.Family, fromServer bool) nft.Clause {
	server := f.LoadAddr(f.DestOffset)
	client := f.LoadAddr(f.SourceOffset)
	clientPort := nft.LoadSourcePort(0)
	if fromServer {
		server, client = client, server
		clientPort = nft.LoadPort(0)
	}
	client.DestRegister = f.WordsAfterAddr(0)
	clientPort.DestRegister = f.WordsAfterAddr(f.AddrLen / 4)
	return nft.Clause{server, client, clientPort}
}

// The offsets of a TCP segment's sequence and acknowledgement numbers.
const tcpSeqOffset, tcpAckOffset = 4, 8

// addSuspectChains builds the table's chains. An endpoint that can send but not receive goes on with retransmissions and
// keep-alives, so a TCP segment is an answer only if its connection is already recorded and its sequence or acknowledgement
// number is new. If a set is full, any segment that cannot be recorded counts. A reset or an ICMP error never counts.
func addSuspectChains(r *netfilter.Ruleset) {
	source := nft.Clause{r.LoadAddr(r.SourceOffset)}
	connection := loadConnection(r.Family, true)
	numbers := loadConnection(r.Family, true)
	for i, offset := range [...]uint32{tcpSeqOffset, tcpAckOffset} {
		into := r.WordsAfterAddr(r.AddrLen/4 + 1 + uint32(i))
		numbers = append(numbers, &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: 4})
	}

	segment := r.Chain("segment")
	segment.Add(suspectConnections(r.Family).Has(connection), suspectSegments(r.Family).Lacks(numbers), answeringSet(r.Family).Update(source))
	segment.Add(suspectSegments(r.Family).Update(numbers), suspectConnections(r.Family).Update(connection), nft.Accept)
	segment.Add(answeringSet(r.Family).Update(source)) // a set is full, so any segment counts as an answer

	reply := r.Chain("reply")
	// A firewall can send an ICMP error or a reset in the name of an endpoint that is dead.
	reply.Add(nft.CtState(expr.CtStateBitRELATED), nft.Accept)
	reply.Add(nft.TCPFlags(nft.RST, nft.RST), nft.Accept)
	reply.Add(nft.ProtocolIs(ipvs.TCP), nft.GoTo(segment.Name))
	reply.Add(answeringSet(r.Family).Update(source))

	r.BaseChain("from-suspect", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nft.BeforeDNAT).
		Add(suspectAddrs(r.Family).Has(source), nft.IsReply, nft.GoTo(reply.Name))
	r.BaseChain("to-suspect", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, nft.AfterSNAT).
		Add(suspectAddrs(r.Family).Has(nft.Clause{r.LoadAddr(r.DestOffset)}), nft.CtState(expr.CtStateBitNEW), nft.ProtocolIs(ipvs.TCP), suspectConnections(r.Family).Update(loadConnection(r.Family, false)))
}

// listenToSuspects has the kernel note the answers of these addresses, and of no others. With no address, it removes the tables.
func listenToSuspects(kernel *nft.Client, suspects []netip.Addr) error {
	for _, f := range nft.Families(true) {
		if err := writeSuspectsTable(kernel, f, elementsOf(f, suspects)); err != nil {
			return fmt.Errorf("write nftables table %s %s: %w", f, suspectsTable, err)
		}
	}
	return nil
}

// addSuspects adds addresses to the tables of listenToSuspects. It fails if an address's family has no table.
func addSuspects(suspects []netip.Addr) error {
	return nft.Transact(func(conn *nftables.Conn) error {
		for _, f := range nft.Families(true) {
			if err := queueSuspects(conn, f, elementsOf(f, suspects)); err != nil {
				return err
			}
		}
		return nil
	})
}

func elementsOf(f nft.Family, addrs []netip.Addr) (elements []nftables.SetElement) {
	for _, addr := range addrs {
		if nft.FamilyOf(addr) == f {
			elements = append(elements, nftables.SetElement{Key: addr.AsSlice()})
		}
	}
	return elements
}

func queueSuspects(conn *nftables.Conn, f nft.Family, suspects []nftables.SetElement) error {
	set := suspectAddrs(f).In(f.Table(suspectsTable))
	for some := range slices.Chunk(suspects, nft.ElementsPerTransaction) {
		if err := conn.SetAddElements(set, some); err != nil {
			return err
		}
	}
	return nil
}

func writeSuspectsTable(kernel *nft.Client, f nft.Family, suspects []nftables.SetElement) error {
	if len(suspects) == 0 {
		return kernel.RemoveTable(f, suspectsTable)
	}
	r := &netfilter.Ruleset{Family: f}
	table := f.Table(suspectsTable)
	addSuspectChains(r)
	return nft.Transact(func(conn *nftables.Conn) error {
		conn.AddTable(table)
		conn.FlushTable(table)
		if err := nft.QueueSets(conn, table, nil, suspectSets(f)); err != nil {
			return err
		}
		nft.QueueChains(conn, table, r.Chains())
		conn.FlushSet(suspectAddrs(f).In(table))
		return queueSuspects(conn, f, suspects)
	})
}

// readAnswering tells how long ago each address of listenToSuspects last answered, if that was within a few seconds.
func readAnswering(kernel *nft.Client) (map[netip.Addr]time.Duration, error) {
	all := map[netip.Addr]time.Duration{}
	for _, f := range nft.Families(true) {
		found, err := kernel.DynamicElements(f, suspectsTable, answeringSet(f))
		if err != nil {
			return nil, fmt.Errorf("list the answering endpoints in table %s %s: %w", f, suspectsTable, err)
		}
		for _, element := range found {
			if addr, ok := netip.AddrFromSlice(element.Key); ok {
				all[addr] = element.Age
			}
		}
	}
	return all, nil
}
