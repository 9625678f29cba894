package plan

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

func TestSourceRangesOfOneFamilyLeaveTheOtherOpen(t *testing.T) {
	const open4, open6 = "203.0.113.1 is open to every client", "2001:db8::1 is open to every client"
	for name, test := range map[string]struct {
		ranges string
		edit   func(*cluster.Service)
		want   string
	}{
		"only IPv4":                     {ranges: "10.0.0.0/8", want: open6},
		"only IPv6":                     {ranges: "fd00::/8", want: open4},
		"an IPv4 range that is invalid": {ranges: cluster.NoSource4.String(), want: open6},
		"a Service of the other family": {ranges: "10.0.0.0/8", edit: func(s *cluster.Service) { s.ClusterIPs = s.ClusterIPs[1:] }, want: open6},
		"not: no range":                 {},
		"not: both families":            {ranges: "10.0.0.0/8 fd00::/8"},
		"not: opened on purpose":        {ranges: "10.0.0.0/8 ::/0"},
		"not: IPv4 is open too":         {ranges: "0.0.0.0/0"},
		"not: no IPv6 ClusterIP":        {ranges: "10.0.0.0/8", edit: func(s *cluster.Service) { s.ClusterIPs = s.ClusterIPs[:1] }},
		"not: no IPv6 load balancer":    {ranges: "10.0.0.0/8", edit: func(s *cluster.Service) { s.Ingress = s.Ingress[:1] }},
		"not: that one is a proxy":      {ranges: "10.0.0.0/8", edit: func(s *cluster.Service) { s.Ingress[1].Proxied = true }},
	} {
		service := &cluster.Service{ClusterIPs: addrs("10.96.0.1", "fd00:96::1")}
		for _, addr := range addrs("203.0.113.1", "2001:db8::1") {
			service.Ingress = append(service.Ingress, cluster.Ingress{Addr: addr})
		}
		for text := range strings.FieldsSeq(test.ranges) {
			service.SourceRanges = append(service.SourceRanges, netip.MustParsePrefix(text))
		}
		if test.edit != nil {
			test.edit(service)
		}
		if got := unguardedFamily(service); !strings.Contains(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
