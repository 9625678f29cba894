package host

import (
	"time"

	"k8s.io/apimachinery/pkg/util/version"
)

// maxScaledEntries limits the conntrack table size that is computed from the number of CPUs. kube-proxy has the same limit.
const maxScaledEntries = 1 << 20

const expireNodestConn = "net.ipv4.vs.expire_nodest_conn"

// setting is one wanted sysctl.
type setting struct {
	name  string
	value int
	// limit marks a size of the conntrack table. It is only ever raised, it is
	// shared by all network namespaces, and Services work without it.
	limit bool
	// optional marks a sysctl that no Service needs. A failure to set it is not reported.
	optional bool
}

func (s setting) satisfiedBy(current int) bool {
	if s.limit {
		return current >= s.value || current == 0 // 0 is no limit at all
	}
	return current == s.value
}

// wanted lists the settings for a machine, in the order they are written.
func wanted(opts SysctlOptions, release string, cpus int) []setting {
	settings := []setting{
		// Masquerade and the filter rules need conntrack to see IPVS connections.
		{name: "net.ipv4.vs.conntrack", value: 1},
		// End a connection whose real server is gone, instead of dropping its packets.
		{name: expireNodestConn, value: 1},
		// Let a client with session affinity leave a real server of weight 0.
		{name: "net.ipv4.vs.expire_quiescent_template", value: 1},
		{name: "net.ipv4.ip_forward", value: 1},
		// IPVS does not record when a connection began, so have conntrack record it.
		{name: "net.netfilter.nf_conntrack_timestamp", value: 1, optional: true},
	}
	// Before Linux 5.9, IPVS drops the first SYN when it reschedules a reused source port, which costs
	// a second. Commit f0a5e4d7a594 ("ipvs: allow connection reuse for unconfirmed conntrack") fixed that,
	// so later kernels keep their default.
	// This is our only decision by kernel version. The fix added no sysctl, flag or attribute that we
	// could detect, and only a real connection through a virtual server would reveal it.
	if kernel, err := version.ParseGeneric(release); err == nil && kernel.LessThan(version.MajorMinor(5, 9)) {
		settings = append(settings, setting{name: "net.ipv4.vs.conn_reuse_mode", value: 0})
	}

	ct := opts.Conntrack
	for _, s := range []setting{
		{name: "net.netfilter.nf_conntrack_tcp_timeout_established", value: seconds(ct.TCPEstablished)},
		{name: "net.netfilter.nf_conntrack_tcp_timeout_close_wait", value: seconds(ct.TCPCloseWait)},
		{name: "net.netfilter.nf_conntrack_udp_timeout", value: seconds(ct.UDP)},
		{name: "net.netfilter.nf_conntrack_udp_timeout_stream", value: seconds(ct.UDPStream)},
	} {
		if s.value > 0 {
			settings = append(settings, s)
		}
	}
	if ct.TCPBeLiberal {
		settings = append(settings, setting{name: "net.netfilter.nf_conntrack_tcp_be_liberal", value: 1})
	}
	if ct.MaxPerCore > 0 {
		entries := max(int(min(int64(ct.MaxPerCore)*int64(cpus), maxScaledEntries)), ct.Min)
		settings = append(settings,
			setting{name: "net.netfilter.nf_conntrack_max", value: entries, limit: true},
			// This sysctl is the module's parameter hashsize. Unlike the parameter,
			// it is readable by anyone and needs no writable /sys.
			setting{name: conntrackBuckets, value: entries / 4, limit: true})
	}
	return settings
}

func seconds(d time.Duration) int {
	return int(d / time.Second)
}
