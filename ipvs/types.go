package ipvs

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
)

// Protocol is an IP protocol number.
type Protocol uint8

// The protocols that IPVS balances, with IANA's numbers.
const (
	TCP  Protocol = 6
	UDP  Protocol = 17
	SCTP Protocol = 132
)

// String returns "TCP", "UDP" or "SCTP".
func (p Protocol) String() string {
	switch p {
	case TCP:
		return "TCP"
	case UDP:
		return "UDP"
	case SCTP:
		return "SCTP"
	}
	return "protocol " + strconv.Itoa(int(p))
}

// A Key identifies a virtual server. The key of a fwmark service has the unspecified
// address of its IP family, no port and no protocol.
type Key struct {
	Addr     netip.AddrPort
	Protocol Protocol
	Fwmark   uint32
}

// MarkKey returns the key of the fwmark service for a mark, in one IP family.
func MarkKey(mark uint32, ipv6 bool) Key {
	if ipv6 {
		return Key{Addr: netip.AddrPortFrom(netip.IPv6Unspecified(), 0), Fwmark: mark}
	}
	return Key{Addr: netip.AddrPortFrom(netip.IPv4Unspecified(), 0), Fwmark: mark}
}

// String returns a form like ipvsadm's: "TCP 10.96.0.1:443" or "FWM 7 IPv6".
func (k Key) String() string {
	switch {
	case k.Fwmark == 0:
		return k.Protocol.String() + " " + k.Addr.String()
	case k.Addr.Addr().Is6():
		return fmt.Sprintf("FWM %d IPv6", k.Fwmark)
	}
	return fmt.Sprintf("FWM %d", k.Fwmark)
}

// Compare orders keys by address, port, protocol and mark.
func (k Key) Compare(other Key) int {
	return cmp.Or(k.Addr.Compare(other.Addr), cmp.Compare(k.Protocol, other.Protocol), cmp.Compare(k.Fwmark, other.Fwmark))
}

// Flags are a virtual server's IP_VS_SVC_F_* options.
type Flags uint32

// The flags that can be set. Each scheduler decides what Sched1, Sched2 and Sched3 mean.
const (
	Persistent Flags = 0x01 // a client stays with its real server for Settings.Timeout
	OnePacket  Flags = 0x04 // each UDP datagram is scheduled anew
	Sched1     Flags = 0x08 // sh and mh: skip a real server of weight 0
	Sched2     Flags = 0x10 // sh and mh: hash the source port too
	Sched3     Flags = 0x20
)

// Settings are what can change in a virtual server. They read back equal to
// what was written, so == tells whether an update is needed.
type Settings struct {
	Scheduler string
	Flags     Flags
	Timeout   uint32     // of persistence, in seconds
	Netmask   netip.Addr // groups clients for persistence; zero means the whole address
	Engine    string     // the persistence engine, if any
}

// Stats are the kernel's counters and its estimates of their rates per second.
// The rates stay 0 while net.ipv4.vs.run_estimation is off.
type Stats struct {
	Connections           uint64
	PacketsIn, PacketsOut uint64
	BytesIn, BytesOut     uint64

	ConnectionRate              uint64
	PacketRateIn, PacketRateOut uint64
	ByteRateIn, ByteRateOut     uint64
}

// A VirtualServer is an address and port whose connections IPVS distributes among real servers.
type VirtualServer struct {
	Key      Key
	Settings Settings
	Stats    Stats
}

// Forwarding is the way a packet reaches a real server.
type Forwarding uint8

// The IP_VS_CONN_F_* forwarding methods.
const (
	Masquerade Forwarding = iota
	_                     // IP_VS_CONN_F_LOCALNODE, which we do not use
	Tunnel
	DirectRoute
)

// Encapsulation is how a real server's Tunnel wraps packets. The zero value is IP in IP.
type Encapsulation struct {
	Type  uint8  // IP_VS_CONN_F_TUNNEL_TYPE_*
	Port  uint16 // of GUE
	Flags uint16 // IP_VS_TUNNEL_ENCAP_FLAG_*
}

// GUE wraps packets in UDP, without a checksum. The destination port is IANA's port for GUE.
var GUE = Encapsulation{Type: 1, Port: 6080}

var (
	tunnelEnd4 = netip.MustParseAddr("169.254.73.80") // link-local
	tunnelEnd6 = netip.MustParseAddr("100::4950")     // from the discard prefix of RFC 6666
)

// TunnelEnd returns the address of the device that unwraps tunnelled packets in one IP family.
// The address is the same on every node, and no network routes it.
func TunnelEnd(ipv6 bool) netip.Addr {
	if ipv6 {
		return tunnelEnd6
	}
	return tunnelEnd4
}

// TunnelTag returns the last 32 bits of a real server's address. A tunnelled packet can keep only 32 bits of that
// address once the packet is unwrapped, so these bits identify the real server.
func TunnelTag(addr netip.Addr) [4]byte {
	bytes := addr.As16()
	return [4]byte(bytes[12:])
}

// A RealServer is one backend of a virtual server.
type RealServer struct {
	Addr          netip.AddrPort
	Weight        uint32 // 0 takes no new connections and keeps the old ones
	Forwarding    Forwarding
	Encapsulation Encapsulation

	UpperThreshold, LowerThreshold uint32 // connection limits; 0 is none
	Active, Inactive               uint32 // Active counts established connections, Inactive all others
	Stats                          Stats
}

// Limited reports whether the real server has a threshold that could turn a connection away. A lower threshold always
// counts. An upper threshold counts only if the weight is not 0.
func (r RealServer) Limited() bool {
	return r.LowerThreshold != 0 || r.UpperThreshold != 0 && r.Weight != 0
}

// A Verb says what an Op does.
type Verb uint8

// The verbs. Creating a server that exists fails with EEXIST. Updating a missing
// server fails too. Deleting a missing server succeeds.
const (
	CreateVirtual Verb = iota + 1
	UpdateVirtual
	DeleteVirtual // with its real servers
	CreateReal
	UpdateReal
	DeleteReal
)

// An Op is one write. Creating or updating a real server also clears its lower threshold.
type Op struct {
	Verb     Verb
	Key      Key
	Settings Settings       // for CreateVirtual and UpdateVirtual
	Real     netip.AddrPort // for the verbs on real servers
	Weight   uint32         // for CreateReal and UpdateReal
	// The fields below are also for CreateReal and UpdateReal.
	UpperThreshold uint32 // 0 means no limit
	Forwarding     Forwarding
	Encapsulation  Encapsulation
}

// String describes the write in one line.
func (op Op) String() string {
	switch op.Verb {
	case CreateVirtual:
		return fmt.Sprintf("create virtual server %s (%s)", op.Key, op.Settings.describe())
	case UpdateVirtual:
		return fmt.Sprintf("update virtual server %s (%s)", op.Key, op.Settings.describe())
	case DeleteVirtual:
		return fmt.Sprintf("delete virtual server %s", op.Key)
	case CreateReal:
		return fmt.Sprintf("create real server %s of %s (%s)", op.Real, op.Key, op.describeReal())
	case UpdateReal:
		return fmt.Sprintf("update real server %s of %s (%s)", op.Real, op.Key, op.describeReal())
	case DeleteReal:
		return fmt.Sprintf("delete real server %s of %s", op.Real, op.Key)
	}
	return fmt.Sprintf("verb %d on %s", op.Verb, op.Key)
}

func (op Op) describeReal() string {
	if op.Forwarding == Tunnel {
		return fmt.Sprintf("weight %d, by tunnel", op.Weight)
	}
	return fmt.Sprintf("weight %d", op.Weight)
}

func (s Settings) describe() string {
	text := fmt.Sprintf("scheduler %q", s.Scheduler)
	if s.Flags&Persistent != 0 {
		text += fmt.Sprintf(", persistent %ds", s.Timeout)
	}
	if others := s.Flags &^ Persistent; others != 0 {
		text += fmt.Sprintf(", flags %#x", uint32(others))
	}
	if s.Netmask.IsValid() {
		text += ", netmask " + s.Netmask.String()
	}
	if s.Engine != "" {
		text += fmt.Sprintf(", engine %q", s.Engine)
	}
	return text
}
