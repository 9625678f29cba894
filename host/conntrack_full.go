package host

import "fmt"

// ConntrackFull returns an error while the conntrack table is at least 99% full. A full table makes the kernel drop the
// first packet of each new connection.
func ConntrackFull() error { return machine.conntrackFull() }

func (h procfs) conntrackFull() error {
	// Without conntrack both read as 0.
	count, _ := h.readInt(sysctlPath("net.netfilter.nf_conntrack_count"))
	limit, _ := h.readInt(sysctlPath("net.netfilter.nf_conntrack_max"))
	// Entries expire all the time, so a full table is seldom seen at its very limit.
	if limit == 0 || count < limit-limit/100 {
		return nil
	}
	return fmt.Errorf("this node's conntrack table is full, with %d of %d entries, so the kernel drops new connections: "+
		"raise the sysctl net.netfilter.nf_conntrack_max, and set conntrack.min to the same value so that it survives a reboot", count, limit)
}
