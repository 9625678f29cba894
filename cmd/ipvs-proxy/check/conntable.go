package check

import "fmt"

// connectionTable warns if IPVS's connection table is too small. Both arguments are values of conn_tab_bits: the present one, and the
// one that matches conntrack's table. Conntrack stores each flow twice, so half its size is enough.
func (r *report) connectionTable(current, wanted int) {
	const subject = "connection table"
	if current >= wanted-1 {
		r.ok(subject, fmt.Sprintf("%d buckets", 1<<current))
		return
	}
	r.warn(subject, fmt.Sprintf(`IPVS has only %d buckets, which slows each packet on a node with many connections; `+
		`put "options ip_vs conn_tab_bits=%d" in /etc/modprobe.d/ip_vs.conf on this node, and reboot it`, 1<<current, wanted))
}
