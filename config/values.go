package config

import (
	"math"
	"net/netip"
	"strings"
	"time"
	"unicode"
)

// Each method in this file checks one value. For an invalid value, the method records a fault under the
// field's name and still returns a result, so that the remaining fields are checked too.

// maxInterfaceName is the kernel's IFNAMSIZ less the closing NUL.
const maxInterfaceName = 15

// maxKernelTimeout is INT_MAX jiffies, in whole seconds, at the highest usual HZ of 1000.
const maxKernelTimeout = math.MaxInt32 / 1000 * time.Second

func (r *report) within(field string, n, low, high int32) int {
	if n < low || n > high {
		r.fault(field, "%d is not between %d and %d", n, low, high)
	}
	return int(n)
}

func (r *report) count(field string, n int32) int {
	if n < 0 {
		r.fault(field, "%d is negative", n)
	}
	return int(n)
}

func (r *report) notNegative(field string, d time.Duration) time.Duration {
	if d < 0 {
		r.fault(field, "%v is negative", d)
	}
	return d
}

// kernelTimeout checks a timeout that the kernel counts in whole seconds. A timeout above maxKernelTimeout is no
// fault: it is lowered to that limit, with a warning.
func (r *report) kernelTimeout(field string, d time.Duration) time.Duration {
	if d > 0 && d < time.Second {
		r.fault(field, "%v is less than the kernel's unit of 1s", d)
	}
	if d > maxKernelTimeout {
		r.warn("%s: %v is more than the kernel's maximum; using %v", field, d, maxKernelTimeout)
		return maxKernelTimeout
	}
	return r.notNegative(field, d)
}

func (r *report) interfaceName(field, name string, mode DetectLocalMode) string {
	forbidden := func(c rune) bool { return c == '/' || c == ':' || unicode.IsSpace(c) || unicode.IsControl(c) }
	switch {
	case name == "":
		r.fault(field, "must be set when detectLocalMode is %s", mode)
	case len(name) > maxInterfaceName || strings.ContainsFunc(name, forbidden):
		r.fault(field, "%q cannot name an interface: a name has at most %d bytes, and no space, slash or colon", name, maxInterfaceName)
	}
	return name
}

// listenAddress parses IP or IP:port, and uses fallback's port if text has no port. Empty text gives fallback. Port 0
// turns the server off, and the result is then the zero AddrPort.
func (r *report) listenAddress(field, text string, fallback netip.AddrPort) netip.AddrPort {
	address := fallback
	if addr, ok := parseAddr(text); ok {
		address = netip.AddrPortFrom(addr, fallback.Port())
	} else if full, err := netip.ParseAddrPort(text); err == nil {
		address = netip.AddrPortFrom(full.Addr().Unmap(), full.Port())
	} else if text != "" {
		r.fault(field, "%q is neither an IP address nor IP:port, such as %v", text, fallback)
	}
	if address.Port() == 0 {
		return netip.AddrPort{}
	}
	return address
}

func (r *report) prefixes(field string, texts []string) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, text := range nonBlank(texts) {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			r.fault(field, "%q is not a CIDR range such as 10.0.0.0/16", text)
			continue
		}
		prefix = prefix.Masked()
		if addr := prefix.Addr(); addr.Is4In6() {
			prefix = netip.PrefixFrom(addr.Unmap(), prefix.Bits()-96)
		}
		prefixes = append(prefixes, prefix)
	}
	return prefixes
}

// parseAddr parses an IP address, with or without brackets. It unmaps the address, and rejects a zone.
func parseAddr(text string) (netip.Addr, bool) {
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	addr, err := netip.ParseAddr(text)
	return addr.Unmap(), err == nil && addr.Zone() == ""
}

// nonBlank trims each text, and drops the texts that are then empty.
func nonBlank(texts []string) []string {
	var kept []string
	for _, text := range texts {
		text = strings.TrimSpace(text)
		if text != "" {
			kept = append(kept, text)
		}
	}
	return kept
}
