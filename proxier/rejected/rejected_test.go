package rejected

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

func TestOnlyNewPacketsAreReported(t *testing.T) {
	counter := netfilter.Counter{Reason: netfilter.NoEndpoint, Destination: ipvs.Key{Addr: netip.MustParseAddrPort("10.96.0.1:80"), Protocol: ipvs.TCP}}
	var last lastCounts
	for _, poll := range []struct {
		what   string
		listed []uint64
		want   uint64
	}{
		{"an earlier process's count", []uint64{7}, 0},
		{"no new packet", []uint64{7}, 0},
		{"three new packets", []uint64{10}, 3},
		{"an element that is listed twice", []uint64{12, 12}, 2},
		{"an element that is left out", nil, 0},
		{"and is listed again", []uint64{13}, 1},
		{"a table that was created anew", []uint64{2}, 2},
		{"an element that has expired", nil, 0},
		{"and stays away", nil, 0},
		{"and comes back", []uint64{5}, 5},
	} {
		var counts []netfilter.Count
		for _, packets := range poll.listed {
			counts = append(counts, netfilter.Count{Counter: counter, Packets: packets})
		}
		var got uint64
		for _, count := range last.advance(counts) {
			got += count.Packets
		}
		if got != poll.want {
			t.Errorf("%s: %d new packets, want %d", poll.what, got, poll.want)
		}
	}
}

func TestAPacketThatComesAsItsCounterExpiresIsReported(t *testing.T) {
	var last lastCounts
	last.advance([]netfilter.Count{{Packets: 1, Age: netfilter.CountsLast - time.Second}})
	if grown := last.advance([]netfilter.Count{{Packets: 1, Age: time.Second}}); len(grown) != 1 || grown[0].Packets != 1 {
		t.Errorf("got %v", grown)
	}
}

// totals is an Observer that adds up the rejected packets of each Service.
type totals struct {
	metrics.Observer
	packets map[cluster.Name]uint64
}

func (o totals) Rejected(service cluster.Name, _ metrics.RejectionReason, packets uint64) {
	o.packets[service] += packets
}
func (o totals) ForgetRejected(service cluster.Name) { delete(o.packets, service) }

func observedSeries() (*series, map[cluster.Name]uint64, *observer.ObservedLogs) {
	core, logs := observer.New(zap.InfoLevel)
	o := totals{packets: map[cluster.Name]uint64{}}
	return newSeries(metrics.Reporter{Log: zap.New(core), Observer: o}), o.packets, logs
}

func service(n int) cluster.Name { return cluster.Name{Namespace: "shop", Name: fmt.Sprint("s", n)} }

func onePacketEach(from, to int) (rejections []rejection) {
	for n := from; n < to; n++ {
		rejections = append(rejections, rejection{service(n), netfilter.NoEndpoint, 1})
	}
	return rejections
}

func TestServicesPastTheCapShareOneSeries(t *testing.T) {
	s, packets, logs := observedSeries()
	now := time.Now()
	s.add(onePacketEach(0, mostServices+5), now)
	if len(packets) != mostServices+1 || packets[cluster.Name{}] != 5 {
		t.Errorf("%d series, and %d packets without a name", len(packets), packets[cluster.Name{}])
	}
	if logs.Len() != linesPerPoll {
		t.Errorf("%d lines in the log", logs.Len())
	}

	s.remove(service(1))
	s.add(onePacketEach(mostServices, mostServices+2), now)
	if packets[service(1)] != 0 || packets[service(mostServices)] != 1 || packets[cluster.Name{}] != 6 {
		t.Errorf("a deleted Service has not made room for exactly one other")
	}

	s.add(append(onePacketEach(2000, 2001), onePacketEach(0, 1)...), now.Add(quietLimit))
	want := map[cluster.Name]uint64{{}: 6, service(0): 2, service(2000): 1}
	if diff := cmp.Diff(want, packets); diff != "" {
		t.Errorf("once the others are quiet (-want +got):\n%s", diff)
	}
}

func TestEachReasonOfAServiceIsLoggedOnceInAWhile(t *testing.T) {
	s, _, logs := observedSeries()
	start := time.Now()
	for _, step := range []struct {
		rejection
		after time.Duration
		lines int
	}{
		{rejection{service(1), netfilter.NoEndpoint, 1}, 0, 1},
		{rejection{service(1), netfilter.NoEndpoint, 1}, time.Minute, 0},
		{rejection{service(1), netfilter.SourceRange, 1}, time.Minute, 1},
		{rejection{cluster.Name{}, netfilter.InvalidSegment, 1}, time.Minute, 0},
		{rejection{service(1), netfilter.NoEndpoint, 1}, logEvery, 1},
	} {
		s.add([]rejection{step.rejection}, start.Add(step.after))
		if got := len(logs.TakeAll()); got != step.lines {
			t.Errorf("%v after %v: %d lines, want %d", step.rejection, step.after, got, step.lines)
		}
	}
}
