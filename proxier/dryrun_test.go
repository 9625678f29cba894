package proxier

import (
	"testing"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func TestADryRunWritesNothing(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(
			put(svc("gone", apiIP, nodePort(30080), externalLocal)), endpoints("gone", ready(podC)),
			put(svc("dns", "10.96.0.53", over(ipvs.UDP))), endpoints("dns", ready(podC)))
		r.stop()
		r.apply(
			remove("gone"), put(svc("dns", "10.96.0.53", over(ipvs.UDP), leastConnections)),
			put(svc("web", webIP, loadBalancer(publicIP, "198.51.100.0/24"), directReturn)), remote(podB, podA))
		before := r.dump().lines()
		fragmenting := len(r.fake.fragmenting)
		r.tap.take()

		writes := must(DryRun(t.Context(), r.proxierOptions(zap.NewNop())))

		expect(t, "writes", r.calls(ensureCall, writeCall, sweepCall), nil)
		expect(t, "the kernel", r.dump().lines(), before)
		expect(t, "routes that were changed", len(r.fake.fragmenting), fragmenting)
		expect(t, "addresses", writes.Addresses.Removed, ips(apiIP))
		for what, count := range map[string]int{
			"IPVS": len(writes.IPVS), "devices": len(writes.Devices), "addresses": len(writes.Addresses.Added),
			"added entries": len(writes.Entries.Added), "removed entries": len(writes.Entries.Removed),
			"added elements": len(writes.Elements.Added), "removed elements": len(writes.Elements.Removed),
		} {
			if count == 0 {
				t.Errorf("the dry run lists no %s", what)
			}
		}
	})
}
