package host

import (
	"strings"
	"syscall"
	"testing"
)

type fakeRecord struct{ ports Ports }

func (r *fakeRecord) Read() (Ports, error) { return r.ports, nil }

func (r *fakeRecord) Replace(ports Ports) error {
	r.ports = ports
	return nil
}

// portsNode is a node whose sysctls and record outlive the proxy.
type portsNode struct {
	t      *testing.T
	host   procfs
	record fakeRecord
}

func newPortsNode(t *testing.T, sourcePorts, reserved string) *portsNode {
	return &portsNode{t: t, host: newHost(t, map[string]string{portRangeSysctl: sourcePorts, reservedPortsSysctl: reserved})}
}

func (n *portsNode) newProcess() *LocalPorts { return &LocalPorts{host: n.host, record: &n.record} }

func (n *portsNode) set(name, value string) { put(n.t, n.host, sysctlPath(name), value) }

// expect wants a call to have succeeded, and to have left these ports reserved.
func (n *portsNode) expect(err error, want string) {
	n.t.Helper()
	if got, _ := n.host.read(sysctlPath(reservedPortsSysctl)); got != want || err != nil {
		n.t.Fatalf("reserved ports = %q, error = %v; want %q", got, err, want)
	}
}

func TestReservationsFollowThePortsAndTheRange(t *testing.T) {
	n := newPortsNode(t, "32768\t60999", "8080")
	ports := n.newProcess()
	nodePorts := []uint16{31000, 30080}
	n.expect(ports.Reserve(nodePorts, []uint16{443}), "8080")

	n.set(portRangeSysctl, "1024 65535")
	n.expect(ports.Reserve(nodePorts, []uint16{443, 8080, 9000}), "8080,9000,30080,31000")
	n.expect(ports.Reserve(nodePorts, nil), "8080,30080,31000")

	n.set(reservedPortsSysctl, "7000") // as "sysctl --system" would
	n.expect(ports.Reserve(nodePorts, nil), "7000,30080,31000")

	n.set(portRangeSysctl, "30500 65535")
	n.expect(ports.Reserve(nodePorts, nil), "7000,31000")
}

func TestALaterProcessReleasesOnlyTheProxysReservations(t *testing.T) {
	n := newPortsNode(t, "1024 65535", "30080")
	n.expect(n.newProcess().Reserve([]uint16{30080, 30081, 31000}, nil), "30080-30081,31000")
	n.expect(n.newProcess().Reserve([]uint16{31000}, nil), "30080,31000")
	n.expect(n.newProcess().Release(), "30080")
	if !n.record.ports.IsEmpty() {
		t.Errorf("the record still has %s", n.record.ports)
	}
}

func TestARangeThatTheOperatorReservesLaterGetsNoHoles(t *testing.T) {
	n := newPortsNode(t, "1024 65535", "")
	n.expect(n.newProcess().Reserve([]uint16{30000, 31000}, nil), "30000,31000")
	n.set(reservedPortsSysctl, "30000-32767")
	n.expect(n.newProcess().Release(), "30000-32767")
}

func TestAFlushedRecordIsWrittenAgain(t *testing.T) {
	n := newPortsNode(t, "1024 65535", "")
	ports := n.newProcess()
	n.expect(ports.Reserve([]uint16{31000}, nil), "31000")
	n.record = fakeRecord{}
	n.expect(ports.Reserve([]uint16{31000}, nil), "31000")
	n.expect(n.newProcess().Release(), "")
}

func TestAContainerThatCannotWriteUsesWhatInitReserved(t *testing.T) {
	n := newPortsNode(t, "1024 65535", "31000")
	n.expect(n.newProcess().ReserveDefaultRange(), "30000-32767")

	confined := n.newProcess()
	confined.host = refusing(n.host, "reserved", syscall.EROFS)
	n.expect(confined.Reserve([]uint16{30080}, nil), "30000-32767")
	err := confined.Reserve([]uint16{30080, 40000}, nil)
	if err == nil || !strings.Contains(err.Error(), "reserve the ports 40000: set sysctl "+reservedPortsSysctl) {
		t.Errorf("error = %v, want it to name the port and the sysctl", err)
	}
	n.expect(n.newProcess().Release(), "31000")
}

func TestServicesCannotUseUpTheSourcePorts(t *testing.T) {
	all := []uint16{5000, 5001, 5002, 5003, 5004, 5005}
	for name, tc := range map[string]struct {
		nodePorts, otherPorts []uint16
		want                  string
	}{
		"NodePorts leave one":    {all, nil, "5000-5004"},
		"other ports leave half": {[]uint16{5005}, all, "5000-5001,5005"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newPortsNode(t, "5000 5005", "")
			if err := n.newProcess().Reserve(tc.nodePorts, tc.otherPorts); err == nil {
				t.Error("ports are left out without an error")
			}
			n.expect(nil, tc.want)
		})
	}
}

func TestSourcePorts(t *testing.T) {
	n := newPortsNode(t, "1024\t60999", "8080,20000-22767")
	n.expect(n.newProcess().Reserve([]uint16{31000}, nil), "8080,20000-22767,31000")
	has, err := n.newProcess().SourcePorts()
	if err != nil {
		t.Fatal(err)
	}
	for port, want := range map[uint16]bool{1023: false, 1024: true, 8080: false, 8081: true, 20000: false, 22767: false, 31000: true, 60999: true, 61000: false} {
		if has(port) != want {
			t.Errorf("port %d: want %t", port, want)
		}
	}
	for _, content := range []string{"32768", absent} {
		if _, err := newPortsNode(t, content, "").newProcess().SourcePorts(); err == nil {
			t.Errorf("a range of %q is no error", content)
		}
	}
}
