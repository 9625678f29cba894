package fleet

import (
	"net/netip"
	"testing"
	"time"
)

func TestASliceNamesTheWorkerOfEachPod(t *testing.T) {
	for pod, want := range map[netip.Addr]string{
		Worker(0).Pod(1):          "worker-0",
		Worker(250).Pod(200):      "worker-250",
		LastWorker.Pod(1):         "worker-4999",
		Service(0).Endpoints()[0]: "node2",
		Spare(1):                  "node2",
		EdgeNode(2).Pod(1):        "node2",
	} {
		if got := *Outlier.slice("a", []netip.Addr{pod}).Endpoints[0].NodeName; got != want {
			t.Errorf("%s is on %s, want %s", pod, got, want)
		}
	}
}

func TestAWorkerIsAsLargeAsARealNode(t *testing.T) {
	if size := LastWorker.object(time.Now()).Size(); size < 8000 || size > 12_000 {
		t.Errorf("the Node has %d bytes, want 8,000 to 12,000", size)
	}
}
