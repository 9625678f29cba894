//go:build kernel

package conntrack

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// BenchmarkDeleteUDP reports the most heap that a scan adds, its garbage
// included. Run it under "unshare --net", on a machine whose nf_conntrack_max
// is above the number of flows: that limit is global, so it is left alone.
func BenchmarkDeleteUDP(b *testing.B) {
	for _, flows := range []int{50_000, 250_000, 500_000} {
		b.Run("flows="+strconv.Itoa(flows), func(b *testing.B) { deleteAll(b, flows) })
	}
}

func deleteAll(b *testing.B, flows int) {
	const perBatch, perSample, mib, promised = 1000, 1000, 1 << 20, 32
	needRoomInEmptyNamespace(b, flows)
	var added uint64
	for b.Loop() {
		b.StopTimer()
		filler := New()
		for first := 0; first < flows; first += perBatch {
			var batch nlsock.Batch
			for i := first; i < first+perBatch; i++ {
				client := netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), 4000)
				putEntry(&batch, udpEntry(client, "10.96.0.10:53", "10.244.0.5:5353"))
			}
			if err := errors.Join(filler.nl.Send(&batch)...); err != nil {
				b.Fatal(err)
			}
		}
		filler.Close()
		runtime.GC()
		before := heapBytes()
		seen := 0
		c := New()
		b.StartTimer()

		deleted, err := c.Delete(b.Context(), udp4, func(Flow) bool {
			seen++
			if seen%perSample == 0 {
				added = max(added, max(heapBytes(), before)-before)
			}
			return true
		})
		c.Close()
		if deleted != flows || err != nil {
			b.Fatalf("deleted %d with error %v, want %d", deleted, err, flows)
		}
	}
	b.ReportMetric(float64(added)/mib, "added-heap-MiB")
	if added > promised*mib {
		b.Errorf("the scan added %d bytes, want at most %d MiB", added, promised)
	}
}

func heapBytes() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func needRoomInEmptyNamespace(b *testing.B, flows int) {
	b.Helper()
	devices, err := net.Interfaces()
	if err != nil {
		b.Fatal(err)
	}
	for _, device := range devices {
		if device.Flags&net.FlagUp != 0 {
			b.Fatalf("%s is up, so this is not a new network namespace: use unshare --net", device.Name)
		}
	}
	text, err := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_max")
	if err != nil {
		b.Fatal(err)
	}
	if limit, err := strconv.Atoi(strings.TrimSpace(string(text))); err != nil || limit != 0 && limit <= flows {
		b.Fatalf("nf_conntrack_max is %q, want more than %d", text, flows)
	}
}
