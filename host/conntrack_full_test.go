package host

import "testing"

func TestConntrackFull(t *testing.T) {
	for _, tc := range []struct {
		count, limit string
		full         bool
	}{{"1000", "1000", true}, {"995", "1000", true}, {"5000", "1000", true}, {"900", "1000", false}, {"5", "0", false}} {
		h := newHost(t, nil)
		put(t, h, sysctlPath("net.netfilter.nf_conntrack_count"), tc.count)
		put(t, h, sysctlPath("net.netfilter.nf_conntrack_max"), tc.limit)
		if err := h.conntrackFull(); (err != nil) != tc.full {
			t.Errorf("%s of %s entries: got %v", tc.count, tc.limit, err)
		}
	}
}
