package ipvs

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// These checks refuse malformed values, and values that the kernel would accept but report back differently. A caller
// that compares wanted and actual state would write a value of the second kind again for ever.

func (op Op) validate() error {
	if err := op.Key.validate(); err != nil {
		return err
	}
	switch op.Verb {
	case CreateVirtual, UpdateVirtual:
		return op.Settings.validate(op.Key.Addr.Addr())
	case CreateReal, UpdateReal, DeleteReal:
		return validateAddr(op.Real.Addr())
	case DeleteVirtual:
		return nil
	}
	return errors.New("unknown verb")
}

func (k Key) validate() error {
	addr := k.Addr.Addr()
	if k.Fwmark != 0 && (!addr.IsUnspecified() || k.Addr.Port() != 0 || k.Protocol != 0) {
		return errors.New("a fwmark service takes an unspecified address, no port and no protocol")
	}
	if k.Fwmark == 0 && k.Protocol != TCP && k.Protocol != UDP && k.Protocol != SCTP {
		return errors.New("the protocol is not TCP, UDP or SCTP")
	}
	return validateAddr(addr)
}

func (s Settings) validate(vip netip.Addr) error {
	if err := validateName("scheduler", s.Scheduler); err != nil {
		return err
	}
	if s.Engine != "" {
		if err := validateName("persistence engine", s.Engine); err != nil {
			return err
		}
	}
	if s.Flags&svcFHashed != 0 {
		return fmt.Errorf("flag %#x belongs to the kernel", svcFHashed)
	}
	if !s.Netmask.IsValid() {
		return nil
	}
	switch ones, _ := net.IPMask(s.Netmask.AsSlice()).Size(); {
	case s.Netmask.BitLen() != vip.BitLen() || s.Netmask.Zone() != "":
		return errors.New("the netmask is not of the virtual server's family")
	case ones == vip.BitLen():
		return errors.New("leave the netmask zero to mean the whole address")
	case ones == 0 && vip.Is6():
		return errors.New("an IPv6 netmask must be a prefix of 1 to 127 bits")
	}
	return nil
}

func validateName(kind, name string) error {
	if name == "" || len(name) >= schedNameMaxLen || strings.ContainsRune(name, 0) {
		return fmt.Errorf("a %s name has 1 to %d bytes and no NUL", kind, schedNameMaxLen-1)
	}
	return nil
}

func validateAddr(addr netip.Addr) error {
	switch {
	case !addr.IsValid():
		return errors.New("the address is missing")
	case addr.Zone() != "":
		return errors.New("the address has a zone")
	}
	return nil
}
