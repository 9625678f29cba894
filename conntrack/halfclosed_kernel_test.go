//go:build kernel

package conntrack

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func TestOnlyHalfClosedConnectionsOfIPVSAreListed(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	const tcp = "-p tcp -u SEEN_REPLY,ASSURED --state "
	insert(t, "10.0.0.1", "10.96.0.10", "10.244.0.5", tcp+"CLOSE_WAIT")
	insert(t, "fd02::1", "fd00::a", "fd01::5", tcp+"CLOSE_WAIT")
	// These are left out.
	insert(t, "10.0.0.2", "10.96.0.10", "10.244.0.5", tcp+"ESTABLISHED")
	insert(t, "10.0.0.3", "10.96.0.10", "10.244.0.5", tcp+"TIME_WAIT")
	insert(t, "10.0.0.4", "10.96.0.10", "10.244.0.5", "-p udp -u SEEN_REPLY,ASSURED")
	testutil.Run(t, "conntrack -I "+tcp+"CLOSE_WAIT -t 600 -s 10.0.0.5 -d 10.244.0.5 --sport 4000 --dport 53")

	var got []string
	err := open(t).HalfClosed(t.Context(), func(client, destination netip.AddrPort) {
		got = append(got, client.String()+" "+destination.String())
	})
	slices.Sort(got)
	want := []string{"10.0.0.1:4000 10.96.0.10:53", "[fd02::1]:4000 [fd00::a]:53"}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q with error %v, want %q", got, err, want)
	}
}
