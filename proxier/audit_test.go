package proxier

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

const repairing = "Repairing a change that was not ours"

func TestOneAuditRepairsAndReportsDamage(t *testing.T) {
	for _, d := range damages {
		t.Run(d.name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.startWith(append(everyKind(), put(svc("direct", "10.96.0.77", loadBalancer("10.0.0.1"), directReturn)), endpoints("direct", ready(podA), ready(podB)))...)
				whole := r.dump()
				d.do(r, whole, 0)
				if slices.Equal(r.dump().lines(), whole.lines()) {
					t.Fatal("the damage changed nothing")
				}
				r.wait(syncPeriod + time.Second)
				expect(t, "kernel", r.dump().lines(), whole.lines())
				expect(t, "reported", r.logs.FilterMessage(repairing).Len() > 0, true)
			})
		})
	}
}

// largeCluster takes three audits to go round.
func largeCluster() (changes []change) {
	for i := range 2*ServersPerAudit + 1 {
		name := fmt.Sprint("s", i)
		changes = append(changes, put(svc(name, fmt.Sprintf("10.97.%d.%d", i/250, 1+i%250))), endpoints(name, ready(podA)))
	}
	return changes
}

func TestALargeClusterIsAuditedInTurns(t *testing.T) {
	for name, audits := range map[string]int{
		"virtual server deleted": 1, "scheduler changed": 1, "real server deleted": 1, "set entry deleted": 1, "firewall flushed": 1,
		"weight changed": 3, "address unbound": 3, "strays added": 3,
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.startWith(largeCluster()...)
				whole := r.dump()
				damages[slices.IndexFunc(damages, func(d damage) bool { return d.name == name })].do(r, whole, 2*ServersPerAudit)
				r.wait(time.Duration(audits)*syncPeriod + time.Second)
				if !slices.Equal(r.dump().lines(), whole.lines()) || r.logs.FilterMessage(repairing).Len() == 0 {
					t.Errorf("%d audits did not repair and report it", audits)
				}
			})
		})
	}
}

func TestOneAuditReadsNoMoreOfALargerCluster(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(largeCluster()...)
		r.wait(syncPeriod + time.Second)
		reads := r.calls(readCall)
		count := func(prefix string) int {
			return len(slices.DeleteFunc(slices.Clone(reads), func(read string) bool { return !strings.HasPrefix(read, prefix) }))
		}
		expect(t, "lists of real servers", count("read real servers"), ServersPerAudit)
		expect(t, "lists of whole tables", count("read ipset")+count("read addresses")+count("read virtual servers"), 0)
	})
}

func TestALastingFailureBringsNoFullListsBack(t *testing.T) {
	for _, write := range []string{"create virtual server TCP 10.97.0.1:", "add 10.97.0.1"} {
		onFake(t, func(t *testing.T, r *rig) {
			r.tap.setFault(failing(write, refused))
			r.startWith(largeCluster()...)
			r.wait(syncPeriod + time.Second)
			calls := strings.Join(r.calls(readCall, writeCall), "\n")
			if !strings.Contains(calls, write) || strings.Contains(calls, "read ipset") || strings.Contains(calls, "read virtual servers") {
				t.Errorf("while %q fails, it was not retried, or whole tables were listed", write)
			}
		})
	}
}

func TestAnAuditOfASoundKernelIsSilent(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(everyKind()...)
		r.wait(3 * syncPeriod)
		r.expectWrites()
		expect(t, "reports", r.logs.FilterMessage(repairing).Len(), 0)
	})
}

func TestFlowsThatPassedAnUnboundAddressAreSwept(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("dns", webIP, over(ipvs.UDP))), endpoints("dns", ready(podA)))
		r.deleteDevice()
		r.fake.addFlows(flowsTo("")[0])
		r.wait(syncPeriod + time.Second)
		expect(t, "flows", r.fake.udpFlows(), nil)
	})
}

// slowDevice takes a second to hand over the addresses that it has read.
type slowDevice struct{ fakeDevice }

func (d slowDevice) Addresses() ([]netip.Addr, error) {
	defer time.Sleep(time.Second)
	return d.fakeDevice.Addresses()
}

func TestWritesDuringAnAuditAreNotTakenForDrift(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.tap.inner.Device = slowDevice{fakeDevice{r.fake}}
		r.startWith(put(svc("web", webIP)))
		r.wait(time.Second) // for the start's own reading
		r.wait(syncPeriod + time.Second/2)
		r.apply(remove("web"), put(svc("api", apiIP)))
		expect(t, "served in mid-audit", slices.Contains(r.calls(writeCall), "bind 10.96.0.2"), true)
		r.wait(time.Second)
		r.expectWrites()
		expect(t, "reports", r.logs.FilterMessage(repairing).Len(), 0)
	})
}

// skippingDevice is like the kernel, whose list misses an address if an earlier one goes meanwhile.
type skippingDevice struct {
	fakeDevice
	misses netip.Addr
}

func (d skippingDevice) Addresses() ([]netip.Addr, error) {
	before, _ := d.fakeDevice.Addresses()
	time.Sleep(time.Second)
	after, err := d.fakeDevice.Addresses()
	return slices.DeleteFunc(after, func(addr netip.Addr) bool { return addr == d.misses && len(after) < len(before) }), err
}

func TestAnAddressThatOurUnbindingHidIsNoRepair(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.tap.inner.Device = skippingDevice{fakeDevice{r.fake}, ip(apiIP)}
		r.startWith(put(svc("web", webIP)), put(svc("api", apiIP)))
		r.wait(syncPeriod + 3*time.Second/2)
		r.tap.take()
		r.apply(remove("web"))
		r.wait(time.Second)
		expect(t, "reports", r.logs.FilterMessage(repairing).Len(), 0)
		expect(t, "addresses", r.dump().addrs, ips(apiIP))
		expect(t, "sweeps", r.calls(sweepCall), nil)
	})
}
