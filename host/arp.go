package host

import (
	"io/fs"
	"os"
	"slices"
)

// ARPPolicy says how the node is kept from answering ARP for Service addresses.
type ARPPolicy uint8

const (
	// ARPUnchanged leaves the node to answer for every address that it has.
	ARPUnchanged ARPPolicy = iota
	// ARPStrict is ipvs.strictARP: each device answers for its own addresses alone.
	ARPStrict
	// ARPHideHostScope answers for all addresses but those of host scope, which Service addresses then have.
	// A floating address on lo or on a dummy device still gets its answers.
	ARPHideHostScope
)

const allARPIgnore = "net.ipv4.conf.all.arp_ignore"

// The values of arp_ignore. The kernel uses the higher of a device's value and the value for all.
const (
	ignoreOtherDevices = 1
	ignoreOtherSubnets = 2
	ignoreHostScope    = 3
	ignoreAll          = 8
)

// arpSettings returns what a policy needs now. The answer depends on the devices, which come and go.
func (h procfs) arpSettings(policy ARPPolicy) []setting {
	if policy == ARPUnchanged {
		return nil
	}
	ignore := setting{name: allARPIgnore, value: ignoreOtherDevices}
	if policy == ARPHideHostScope {
		ignore = h.leastARPIgnore()
	}
	// With a lower value, a request names the source of the packet that waits for it. That may be a Service's address.
	announce := setting{name: "net.ipv4.conf.all.arp_announce", value: 2}
	return []setting{ignore, announce}
}

// leastARPIgnore returns the setting that hides addresses of host scope, and makes no device answer more than it does.
func (h procfs) leastARPIgnore() setting {
	current, _ := h.readInt(sysctlPath(allARPIgnore)) // the pass reports a value that cannot be read
	switch {
	case current == ignoreOtherDevices, current == ignoreOtherSubnets, current == ignoreAll:
		return setting{name: allARPIgnore, value: current}
	case h.hasStrictDevice():
		// ignoreHostScope would overrule that device's value. Where it is set, Service addresses are hidden already.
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
