package rig

import (
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// Families lists both IP families.
var Families = []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}

// Protocols lists every protocol that a Service can have.
var Protocols = []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP}

// Addrs is an address in each family.
type Addrs struct{ V4, V6 netip.Addr }

func parseAddrs(v4, v6 string) Addrs {
	return Addrs{netip.MustParseAddr(v4), netip.MustParseAddr(v6)}
}

// In returns the address of one family.
func (a Addrs) In(family corev1.IPFamily) netip.Addr {
	if family == corev1.IPv6Protocol {
		return a.V6
	}
	return a.V4
}

// Has reports whether addr is the IPv4 or the IPv6 address.
func (a Addrs) Has(addr netip.Addr) bool { return addr == a.V4 || addr == a.V6 }

func (a Addrs) plus(n int) Addrs {
	for range n {
		a = Addrs{a.V4.Next(), a.V6.Next()}
	}
	return a
}

// A Target is something to connect to. Its methods return variants of it, as in
// web.ClusterIP().UDP().IPv6().
type Target struct {
	Addrs    Addrs
	Family   corev1.IPFamily
	Protocol corev1.Protocol
	Port     uint16
}

// At returns the target of a TCP port at the IPv4 address.
func (a Addrs) At(port uint16) Target {
	return Target{Addrs: a, Family: corev1.IPv4Protocol, Protocol: corev1.ProtocolTCP, Port: port}
}

// Over returns the target with another protocol.
func (t Target) Over(protocol corev1.Protocol) Target { t.Protocol = protocol; return t }

// In returns the target in another family.
func (t Target) In(family corev1.IPFamily) Target { t.Family = family; return t }

// At returns the target with another port.
func (t Target) At(port uint16) Target { t.Port = port; return t }

// UDP is short for Over(corev1.ProtocolUDP).
func (t Target) UDP() Target { return t.Over(corev1.ProtocolUDP) }

// SCTP is short for Over(corev1.ProtocolSCTP).
func (t Target) SCTP() Target { return t.Over(corev1.ProtocolSCTP) }

// IPv6 is short for In(corev1.IPv6Protocol).
func (t Target) IPv6() Target { return t.In(corev1.IPv6Protocol) }

// BothFamilies returns the target in each family.
func (t Target) BothFamilies() []Target { return []Target{t.In(corev1.IPv4Protocol), t.IPv6()} }

// AddrPort returns the address and port to dial.
func (t Target) AddrPort() netip.AddrPort { return netip.AddrPortFrom(t.Addrs.In(t.Family), t.Port) }

func (t Target) String() string { return fmt.Sprintf("%s/%s", t.AddrPort(), t.Protocol) }
