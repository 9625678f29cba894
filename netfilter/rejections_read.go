package netfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// countingTables are the tables that reject packets. The first of them to reject a packet counts it.
var countingTables = []string{TableName, ownedTableName}

// Counter identifies one of the kernel's counters of rejected packets.
type Counter struct {
	Table  string
	Reason Reason
	// Destination is where the packets were going. For UndeclaredPort it has only the address.
	// For the reasons whose counts name no Service, the address is the unspecified one of its family.
	Destination ipvs.Key
}

// Count is the value of a Counter. It starts from zero again if its table is created anew, or after CountsLast without a packet.
type Count struct {
	Counter
	Packets uint64
	// Age is the time since the newest packet.
	Age time.Duration
}

// RejectedCounts lists the counts of rejected packets in both IP families.
// There is at most one for each frontend and reason, whatever the clients send.
func (c *Client) RejectedCounts() ([]Count, error) {
	var counts []Count
	err := c.visitRejections(countsSet, func(f nft.Family, table string, elements []nft.DynamicElement) {
		for _, element := range elements {
			if destination, reason, _, ok := decodeRejection(f, element.Key); ok {
				counts = append(counts, Count{Counter{table, reason, destination}, element.Packets, element.Age})
			}
		}
	})
	return counts, err
}

// RejectedClient counts the rejected packets that one client has sent to one destination, for one reason.
type RejectedClient struct {
	Client netip.Addr
	// Destination has the port 0 if its protocol has no ports.
	Destination ipvs.Key
	Reason      Reason
	Packets     uint64
	// Age is the time since the newest packet.
	Age time.Duration
}

// RejectedClients lists the clients that were rejected within ClientsLast, in no order.
// full is set if one of the kernel's lists has no room for more.
func (c *Client) RejectedClients() (clients []RejectedClient, full bool, err error) {
	positions := map[RejectedClient]int{} // its keys have neither Packets nor Age
	err = c.visitRejections(clientsSet, func(f nft.Family, _ string, elements []nft.DynamicElement) {
		full = full || len(elements) >= mostClients
		for _, element := range elements {
			destination, reason, source, ok := decodeRejection(f, element.Key)
			client, isAddr := netip.AddrFromSlice(source)
			if !ok || !isAddr {
				continue
			}
			key := RejectedClient{Client: client, Destination: destination, Reason: reason}
			i, known := positions[key]
			if !known {
				i = len(clients)
				positions[key] = i
				clients = append(clients, key)
				clients[i].Age = element.Age
			}
			clients[i].Packets += element.Packets
			clients[i].Age = min(clients[i].Age, element.Age)
		}
	})
	return clients, full, err
}

// visitRejections lists one of the sets of rejections.go in each family and table.
func (c *Client) visitRejections(set func(nft.Family) nft.DynamicSet, visit func(f nft.Family, table string, elements []nft.DynamicElement)) error {
	for _, f := range nft.Families(true) {
		for _, table := range countingTables {
			elements, err := c.kernel.DynamicElements(f, table, set(f))
			if table == ownedTableName && errors.Is(err, unix.EPERM) {
				continue // before Linux 6.3 (commit 92f3e96d642f, also in the stable kernels), only a table's owner may list its sets
			}
			if err != nil {
				return fmt.Errorf("list the set %s in table %s %s: %w", set(f).Name, f, table, err)
			}
			visit(f, table, elements)
		}
	}
	return nil
}

// decodeRejection reads the key of a count, and returns the bytes that follow it. ok is false for a reason that this release does not know.
func decodeRejection(f nft.Family, key []byte) (destination ipvs.Key, reason Reason, rest []byte, ok bool) {
	end := int(f.AddrLen) + 8
	if len(key) < end+4 {
		return ipvs.Key{}, 0, nil, false
	}
	destination, _ = DecodeKey(f, key[:end])
	if !slices.Contains(protocols, destination.Protocol) {
		// The rules have read something else in the place of a port, such as an ICMP checksum.
		destination.Addr = netip.AddrPortFrom(destination.Addr.Addr(), 0)
	}
	reason = Reason(binary.NativeEndian.Uint32(key[end:]) - reasonPriority)
	_, ok = reasons[reason]
	return destination, reason, key[end+4:], ok
}

// CheckCounting returns an error if the kernel cannot count rejected packets. The rules then reject them without counting.
func (c *Client) CheckCounting() error { return c.lacking[nft.IPv4]().counting }
