//go:build kernel

package ipvs

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func open(t *testing.T) *Client {
	t.Helper()
	c, err := Open()
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantLines(t *testing.T, command string, want ...string) {
	t.Helper()
	got := strings.FieldsFunc(testutil.Run(t, command), func(r rune) bool { return r == '\n' })
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("%s prints\n%s\nwant\n%s", command, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestSummariesCountRealServers(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	if got, err := c.Summaries(); err != nil || len(got) > 0 {
		t.Errorf("of an empty table: %+v, %v", got, err)
	}
	var want []Summary
	for _, vs := range samples {
		must(t, c.Apply([]Op{{Verb: CreateVirtual, Key: vs.Key, Settings: vs.Settings}})...)
		if vs.Key.Addr.Addr().Is6() {
			continue
		}
		for port := range want {
			must(t, c.Apply([]Op{{Verb: CreateReal, Key: vs.Key, Real: netip.AddrPortFrom(netip.MustParseAddr("10.244.0.1"), uint16(1+port))}})...)
		}
		vs.Settings.Netmask = netip.Addr{}
		vs.Settings.Engine = ""
		want = append(want, Summary{vs.Key, vs.Settings, len(want)})
	}
	got, err := c.Summaries()
	slices.SortFunc(got, func(a, b Summary) int { return a.Key.Compare(b.Key) })
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}

func TestVirtualServersReadBackAsWritten(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	for _, want := range samples {
		must(t, c.Apply([]Op{{Verb: CreateVirtual, Key: want.Key, Settings: want.Settings}})...)
		if got, ok, err := c.VirtualServer(want.Key); err != nil || !ok || got != want {
			t.Errorf("got %+v, %t, %v; want %+v", got, ok, err, want)
		}
	}
	got, err := c.VirtualServers()
	slices.SortFunc(got, func(a, b VirtualServer) int { return a.Key.Compare(b.Key) })
	if err != nil || !slices.Equal(got, samples) {
		t.Errorf("listed %+v and %v, want %+v", got, err, samples)
	}
	wantLines(t, "ipvsadm -Sn",
		"-A -f 7 -s rr",
		"-A -t 10.96.0.1:80 -s rr",
		"-A -u 10.96.0.1:80 -s sh -o -b sh-fallback,sh-port",
		"-A -u 10.96.0.2:5060 -s wrr -p 60 -M 255.255.255.0 --pe sip",
		"-A -f 7 -6 -s rr",
		"-A -t [fd00::1]:443 -s lc -p 10800",
		"-A --sctp-service [fd00::1]:443 -s rr -p 5 -M 64")

	for _, vs := range samples {
		must(t, c.Apply([]Op{{Verb: UpdateVirtual, Key: vs.Key, Settings: rr}})...)
		if got, _, err := c.VirtualServer(vs.Key); err != nil || got.Settings != rr {
			t.Errorf("%s after an update: %+v, %v", vs.Key, got.Settings, err)
		}
		must(t, c.Apply([]Op{{Verb: DeleteVirtual, Key: vs.Key}})...)
		if _, ok, err := c.VirtualServer(vs.Key); ok || err != nil {
			t.Errorf("%s after a delete: %t, %v", vs.Key, ok, err)
		}
	}
	wantLines(t, "ipvsadm -Sn")
}

func TestEachOpGetsItsOwnResult(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	absent := Key{Addr: addrPort("10.96.9.9:80"), Protocol: TCP}
	pod := addrPort("10.244.0.5:8080")
	other := addrPort("10.244.0.6:8080")
	steps := []struct {
		op   Op
		want error
	}{
		{Op{Verb: CreateVirtual, Key: web, Settings: Settings{Scheduler: "nonesuch"}}, ErrNoScheduler},
		{Op{Verb: CreateVirtual, Key: web, Settings: rr}, nil},
		{Op{Verb: CreateVirtual, Key: web, Settings: rr}, unix.EEXIST},
		{Op{Verb: UpdateVirtual, Key: web, Settings: Settings{Scheduler: "nonesuch"}}, ErrNoScheduler},
		{Op{Verb: UpdateVirtual, Key: absent, Settings: rr}, unix.ESRCH},
		{Op{Verb: DeleteVirtual, Key: absent}, nil},
		{Op{Verb: CreateReal, Key: web, Real: pod, Weight: 1}, nil},
		{Op{Verb: CreateReal, Key: web, Real: pod, Weight: 1}, unix.EEXIST},
		{Op{Verb: CreateReal, Key: absent, Real: pod, Weight: 1}, unix.ESRCH},
		{Op{Verb: UpdateReal, Key: web, Real: pod, Weight: 0}, nil},
		{Op{Verb: UpdateReal, Key: web, Real: other}, unix.ENOENT},
		{Op{Verb: DeleteReal, Key: web, Real: other}, nil},
		{Op{Verb: DeleteReal, Key: absent, Real: pod}, nil},
		{Op{Verb: CreateReal, Key: web, Real: other, Weight: 1}, nil},
		{Op{Verb: DeleteReal, Key: web, Real: other}, nil},
	}
	ops := []Op{{}} // an invalid op must not shift the results after it
	for _, s := range steps {
		ops = append(ops, s.op)
	}
	errs := open(t).Apply(ops)
	if errs[0] == nil {
		t.Error("the zero Op succeeded")
	}
	for i, s := range steps {
		if err := errs[i+1]; !errors.Is(err, s.want) || err != nil && !strings.Contains(err.Error(), s.op.String()) {
			t.Errorf("%s: got %v, want %v", s.op, err, s.want)
		}
	}
	wantLines(t, "ipvsadm -Sn", "-A -t 10.96.0.1:80 -s rr", "-a -t 10.96.0.1:80 -r 10.244.0.5:8080 -m -w 0")
}

func TestReadsWhatIpvsadmWrote(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	testutil.Run(t, "ipvsadm -A -t [fd00::1]:80 -s rr; ipvsadm -a -t [fd00::1]:80 -r [fd01::5]:80 -g -w 7 -x 20 -y 10")
	key := Key{Addr: addrPort("[fd00::1]:80"), Protocol: TCP}
	if vs, _, err := c.VirtualServer(key); err != nil || vs.Settings != rr {
		t.Errorf("settings %+v and %v, want %+v", vs.Settings, err, rr)
	}
	want := RealServer{Addr: addrPort("[fd01::5]:80"), Weight: 7, Forwarding: DirectRoute, UpperThreshold: 20, LowerThreshold: 10}
	if got, err := c.RealServers(key); err != nil || !slices.Equal(got, []RealServer{want}) {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
	if got, err := c.RealServers(web); err != nil || len(got) != 0 {
		t.Errorf("a missing virtual server has %+v and %v", got, err)
	}
}

func TestTrafficIsCounted(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	testutil.Run(t, "ip addr add 10.96.0.1/32 dev lo; ip addr add 10.244.0.5/32 dev lo")
	key := Key{Addr: addrPort("10.96.0.1:53"), Protocol: UDP}
	pod, err := net.ListenPacket("udp4", "10.244.0.5:5353")
	must(t, err)
	defer pod.Close()
	must(t, c.Apply([]Op{
		{Verb: CreateVirtual, Key: key, Settings: rr},
		{Verb: CreateReal, Key: key, Real: addrPort("10.244.0.5:5353"), Weight: 1},
	})...)

	client, err := net.Dial("udp4", key.Addr.String())
	must(t, err, pod.SetDeadline(time.Now().Add(30*time.Second)))
	defer client.Close()
	for range 3 {
		_, writeErr := client.Write([]byte("ping"))
		_, _, readErr := pod.ReadFrom(make([]byte, 4))
		must(t, writeErr, readErr)
	}

	// The kernel adds up its per-CPU counters every two seconds.
	const packetSize = 20 + 8 + 4
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		vs, _, err := c.VirtualServer(key)
		servers, listErr := c.RealServers(key)
		must(t, err, listErr)
		counted := func(s Stats) bool { return s.Connections == 1 && s.PacketsIn == 3 && s.BytesIn == 3*packetSize }
		if counted(vs.Stats) && counted(servers[0].Stats) && servers[0].Inactive == 1 {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after three packets of one flow: %+v, %+v", vs, servers)
		}
	}
}

func TestCheckSchedulerChangesNothing(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	for name, want := range map[string]error{"rr": nil, "mh": nil, "nonesuch": ErrNoScheduler, "": ErrNoScheduler} {
		if err := c.CheckScheduler(name); !errors.Is(err, want) {
			t.Errorf("scheduler %q: got %v, want %v", name, err, want)
		}
	}
	wantLines(t, "ipvsadm -Sn")
}

func TestZeroTimeoutsAreLeftAlone(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	must(t, c.SetTimeouts(Timeouts{TCP: 7500 * time.Second, UDP: time.Minute}))
	want := Timeouts{TCP: 7500 * time.Second, TCPFin: 2 * time.Minute, UDP: time.Minute}
	if got, err := c.Timeouts(); err != nil || got != want {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
	if c.SetTimeouts(Timeouts{UDP: time.Millisecond}) == nil {
		t.Error("a timeout that rounds to no change was accepted")
	}
	wantLines(t, "ipvsadm -L --timeout", "Timeout (tcp tcpfin udp): 7500 120 60")
}

func TestMissingPrivilegeIsNamed(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.DropPrivileges(t)
	if _, err := Open(); !errors.Is(err, os.ErrPermission) {
		t.Errorf("Open: %v", err)
	}
	d := NewDevice()
	defer d.Close()
	if err := d.Check(); !errors.Is(err, os.ErrPermission) {
		t.Errorf("Device.Check: %v", err)
	}
}
