package ipset

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Type says what a set's entries consist of.
type Type uint8

// The types, with the fields of Entry that each uses.
const (
	HashIP        Type = iota + 1 // Addr
	HashIPPort                    // Addr, Protocol, Port
	HashIPPortIP                  // Addr, Protocol, Port, and a Source of one address
	HashIPPortNet                 // Addr, Protocol, Port, Source
	BitmapPort                    // Port
)

var typeNames = [...]string{
	HashIP:        "hash:ip",
	HashIPPort:    "hash:ip,port",
	HashIPPortIP:  "hash:ip,port,ip",
	HashIPPortNet: "hash:ip,port,net",
	BitmapPort:    "bitmap:port",
}

// String returns the kernel's name for the type, such as "hash:ip,port".
func (t Type) String() string {
	if !t.known() {
		return "type " + strconv.Itoa(int(t))
	}
	return typeNames[t]
}

func (t Type) known() bool       { return t >= HashIP && t <= BitmapPort }
func (t Type) hasAddr() bool     { return t != BitmapPort }
func (t Type) hasPort() bool     { return t != HashIP }
func (t Type) hasProtocol() bool { return t.hasAddr() && t.hasPort() }
func (t Type) hasSource() bool   { return t == HashIPPortIP || t == HashIPPortNet }

// A Set names a set and says what it holds.
type Set struct {
	Name string
	Type Type
	IPv6 bool // ignored for BitmapPort, which holds no addresses
}

// An Entry is one element of a set. The fields that the set's Type does not use are zero.
// An Entry reads back from the kernel exactly as it was written, so it can be a map key.
type Entry struct {
	Addr     netip.Addr
	Source   netip.Prefix // the second address or network
	Port     uint16
	Protocol uint8 // an IP protocol number
}

// String returns the entry in ipset's notation: "10.96.0.1,tcp:443,10.0.0.0/8".
func (e Entry) String() string {
	if !e.Addr.IsValid() {
		return strconv.Itoa(int(e.Port))
	}
	text := e.Addr.String()
	if e.Protocol != 0 || e.Port != 0 {
		text += "," + protocolName(e.Protocol) + ":" + strconv.Itoa(int(e.Port))
	}
	switch {
	case e.Source.IsSingleIP():
		text += "," + e.Source.Addr().String()
	case e.Source.IsValid():
		text += "," + e.Source.String()
	}
	return text
}

func protocolName(protocol uint8) string {
	switch protocol {
	case unix.IPPROTO_TCP:
		return "tcp"
	case unix.IPPROTO_UDP:
		return "udp"
	case unix.IPPROTO_SCTP:
		return "sctp"
	}
	return strconv.Itoa(int(protocol))
}

// An Op adds an entry to a set, or deletes one.
type Op struct {
	Set    Set
	Entry  Entry
	Delete bool
}

// String describes the write in one line.
func (op Op) String() string {
	if op.Delete {
		return fmt.Sprintf("delete %s from ipset %s", op.Entry, op.Set.Name)
	}
	return fmt.Sprintf("add %s to ipset %s", op.Entry, op.Set.Name)
}

// validate reports why the kernel could not hold the set.
func (s Set) validate() error {
	if !s.Type.known() {
		return fmt.Errorf("unknown set %s", s.Type)
	}
	return validateName(s.Name)
}

func validateName(name string) error {
	unprintable := func(r rune) bool { return r <= ' ' || r > '~' }
	if name == "" || len(name) >= nl.IPSET_MAXNAMELEN || strings.ContainsFunc(name, unprintable) {
		return fmt.Errorf("set name %q is not 1 to %d printable ASCII characters without spaces", name, nl.IPSET_MAXNAMELEN-1)
	}
	return nil
}

// ValidateEntry returns an error if the kernel would refuse to add e to the set, or would store a different entry.
func (s Set) ValidateEntry(e Entry) error {
	if err := s.validate(); err != nil {
		return err
	}
	t := s.Type
	switch {
	case !t.hasAddr() && e.Addr.IsValid():
		return fmt.Errorf("a %s set takes no address", t)
	case !t.hasPort() && e.Port != 0:
		return fmt.Errorf("a %s set takes no port", t)
	case !t.hasProtocol() && e.Protocol != 0:
		return fmt.Errorf("a %s set takes no protocol", t)
	case !t.hasSource() && e.Source != (netip.Prefix{}):
		return fmt.Errorf("a %s set takes no source", t)
	case t.hasProtocol() && e.Protocol == 0:
		return errors.New("the protocol is missing")
	case t.hasProtocol() && e.Port != 0 && !s.keepsPort(e.Protocol):
		return fmt.Errorf("protocol %d has no ports", e.Protocol)
	case t == HashIP && e.Addr.IsUnspecified():
		return fmt.Errorf("a %s set cannot hold the unspecified address", t)
	}
	if t.hasAddr() {
		if err := s.validateAddr("address", e.Addr); err != nil {
			return err
		}
	}
	if t.hasSource() {
		return s.validateSource(e.Source)
	}
	return nil
}

// keepsPort reports whether the kernel stores a port with the protocol. For
// ICMP the field holds the type and code.
func (s Set) keepsPort(protocol uint8) bool {
	switch protocol {
	case unix.IPPROTO_TCP, unix.IPPROTO_UDP, unix.IPPROTO_SCTP, unix.IPPROTO_UDPLITE:
		return true
	case unix.IPPROTO_ICMP:
		return !s.IPv6
	case unix.IPPROTO_ICMPV6:
		return s.IPv6
	}
	return false
}

func (s Set) validateAddr(role string, addr netip.Addr) error {
	switch {
	case !addr.IsValid():
		return fmt.Errorf("the %s is missing", role)
	case addr.Is6() != s.IPv6:
		return fmt.Errorf("the %s is not of the set's IP family", role)
	case addr.Zone() != "":
		return fmt.Errorf("the %s has a zone", role)
	}
	return nil
}

func (s Set) validateSource(source netip.Prefix) error {
	switch {
	case !source.IsValid():
		return errors.New("the source is missing")
	case s.Type == HashIPPortIP && !source.IsSingleIP():
		return fmt.Errorf("the source in a %s set must be one address", s.Type)
	case source.Bits() == 0:
		return errors.New("the kernel cannot store a /0: add its two halves")
	case source != source.Masked():
		return fmt.Errorf("the source has host bits set: use %s", source.Masked())
	}
	return s.validateAddr("source", source.Addr())
}
