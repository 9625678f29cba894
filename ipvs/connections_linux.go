package ipvs

import (
	"bufio"
	"encoding/hex"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"
)

// A Connection is an entry of IPVS's connection table.
type Connection struct {
	Key          Key // the address that the client asked for
	Client, Real netip.AddrPort
	State        string // in the kernel's words, such as ESTABLISHED
	Expires      time.Duration
}

// Connections calls visit for each entry of the connection table, except the templates that hold session affinity.
// It reads /proc, because netlink has no request for this table.
func Connections(visit func(Connection) error) error {
	file, err := os.Open("/proc/thread-self/net/ip_vs_conn")
	if err != nil {
		return fmt.Errorf("list connections: %w", err)
	}
	defer file.Close()
	return scanConnections(file, visit)
}

var protocolsByName = map[string]Protocol{TCP.String(): TCP, UDP.String(): UDP, SCTP.String(): SCTP}

func scanConnections(table io.Reader, visit func(Connection) error) error {
	lines := bufio.NewScanner(table)
	for lines.Scan() {
		f := strings.Fields(lines.Text())
		if len(f) < 9 || protocolsByName[f[0]] == 0 { // the header line, or the affinity template of a fwmark service
			continue
		}
		seconds, err := strconv.Atoi(f[8])
		c := Connection{
			Key: Key{Addr: procAddr(f[3], f[4]), Protocol: protocolsByName[f[0]]}, Client: procAddr(f[1], f[2]), Real: procAddr(f[5], f[6]),
			State: f[7], Expires: time.Duration(seconds) * time.Second,
		}
		if err != nil || !c.Key.Addr.IsValid() || !c.Client.IsValid() || !c.Real.IsValid() {
			return fmt.Errorf("list connections: cannot read the line %q", lines.Text())
		}
		if c.Client.Port() == 0 {
			continue
		}
		if err := visit(c); err != nil {
			return err
		}
	}
	return lines.Err()
}

// procAddr parses an address and a port as /proc prints them. The port and an IPv4 address
// are plain hexadecimal, and an IPv6 address has its usual form.
func procAddr(ip, port string) netip.AddrPort {
	var addr netip.Addr
	if raw, err := hex.DecodeString(ip); err == nil {
		addr, _ = netip.AddrFromSlice(raw)
	} else {
		addr, _ = netip.ParseAddr(ip)
	}
	number, err := strconv.ParseUint(port, 16, 16)
	if err != nil {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(addr, uint16(number))
}
