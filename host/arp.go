package host

import (
	"io/fs"
	"os"
	"slices"
)

// ARPPolicy says how the node is kept from answering ARP for Service addresses.
type ARPPolicy uint8

const (
	// ARPUnchanged changes no sysctl. By default the node answers for every address that it has.
	ARPUnchanged ARPPolicy = iota
	// ARPStrict is ipvs.strictARP: each device answers for its own addresses alone.
	ARPStrict
	// ARPHideHostScope makes the node answer for all addresses except those of host scope. Service addresses are
	// then bound with host scope. The node still answers for a floating address on lo or on a dummy device.
	ARPHideHostScope
)

const allARPIgnore = "net.ipv4.conf.all.arp_ignore"

// The values of arp_ignore. The kernel uses the higher of a device's value and the value for all devices (IN_DEV_ARP_IGNORE).
const (
	ignoreOtherDevices = 1
	ignoreOtherSubnets = 2
	ignoreHostScope    = 3
	ignoreAll          = 8
)

// arpSettings returns the sysctls that a policy needs. The result depends on the node's current devices, so it must not be cached.
func (h procfs) arpSettings(policy ARPPolicy) []setting {
	if policy == ARPUnchanged {
		return nil
	}
	ignore := setting{name: allARPIgnore, value: ignoreOtherDevices}
	if policy == ARPHideHostScope {
		ignore = h.leastARPIgnore()
	}
	// With arp_announce below 2, an ARP request carries the source address of the packet
	// that caused the request. That address may be a Service's.
	announce := setting{name: "net.ipv4.conf.all.arp_announce", value: 2}
	return []setting{ignore, announce}
}

// leastARPIgnore returns a value of arp_ignore for all devices that hides addresses of host scope.
// The value never makes a device answer a request that the device ignores now.
func (h procfs) leastARPIgnore() setting {
	current, _ := h.readInt(sysctlPath(allARPIgnore)) // Sysctls.pass reads the value again, and reports a failure
	switch {
	case current == ignoreOtherDevices, current == ignoreOtherSubnets, current == ignoreAll:
		return setting{name: allARPIgnore, value: current}
	case h.hasStrictDevice():
		// ignoreHostScope is higher than the strict device's value, and would make that device answer more.
		// If the node already has ignoreHostScope, Service addresses are hidden, so the change is optional.
		return setting{name: allARPIgnore, value: ignoreOtherDevices, optional: current == ignoreHostScope}
	default:
		return setting{name: allARPIgnore, value: ignoreHostScope}
	}
}

// hasStrictDevice reports whether some device is set to answer for its own addresses alone, as keepalived's VMAC devices are.
func (h procfs) hasStrictDevice() bool {
	paths, _ := fs.Glob(os.DirFS(h.root), "proc/sys/net/ipv4/conf/*/arp_ignore") // it fails only on a bad pattern
	return slices.ContainsFunc(paths, func(path string) bool {
		value, _ := h.readInt(path) // the device may have gone
		return value == ignoreOtherDevices || value == ignoreOtherSubnets
	})
}
