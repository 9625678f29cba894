//go:build kernel

package ipset

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func open(t *testing.T) *Client {
	c := New()
	t.Cleanup(c.Close)
	return c
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantOutput(t *testing.T, command, want string) {
	t.Helper()
	if got := testutil.Run(t, command); got != want {
		t.Errorf("%s prints %q, want %q", command, got, want)
	}
}

func wantEntries(t *testing.T, c *Client, s Set, want ...Entry) {
	t.Helper()
	got, err := c.Entries(s)
	slices.SortFunc(got, func(a, b Entry) int { return a.Addr.Compare(b.Addr) })
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("%s holds %v and %v, want %v", s.Name, got, err, want)
	}
}

func host(n int) Entry {
	return Entry{Addr: netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})}
}

func TestEntriesReadBackAsWritten(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	for _, s := range samples {
		add := Op{Set: s.set, Entry: s.entry}
		del := Op{Set: s.set, Entry: s.entry, Delete: true}
		wantHeld := func(want ...Entry) {
			t.Helper()
			wantEntries(t, c, s.set, want...)
			if got, err := c.Size(s.set); err != nil || got != len(want) {
				t.Errorf("%s: Size = %d, %v beside %v", s.set.Name, got, err, want)
			}
			if got, err := c.Contains(s.set, s.entry); err != nil || got != (len(want) > 0) {
				t.Errorf("%s: Contains = %t, %v beside %v", s.set.Name, got, err, want)
			}
		}

		must(t, c.CheckType(s.set.Type), c.Apply([]Op{del})[0])
		if err := c.Apply([]Op{add})[0]; !errors.Is(err, os.ErrNotExist) {
			t.Errorf("%s without the set: %v", add, err)
		}
		wantHeld()

		must(t, c.Ensure(s.set))
		must(t, c.Apply([]Op{add, add})...)
		must(t, c.Ensure(s.set))
		wantHeld(s.entry)
		wantOutput(t, "ipset save | tail -n +2", "add "+s.set.Name+" "+s.text)

		must(t, c.Apply([]Op{del, del})...)
		wantHeld()
		must(t, c.Destroy(s.set.Name), c.Destroy(s.set.Name))
	}
	wantOutput(t, "ipset list -n", "")
}

// kube-proxy creates its sets on every sync, and the kernel refuses that if the
// parameters differ.
func TestKubeProxyCanShareTheSets(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	for _, s := range samples {
		must(t, c.Ensure(s.set))
		params := " family inet hashsize 1024 maxelem 65536"
		if s.set.Type == BitmapPort {
			params = " range 0-65535"
		} else if s.set.IPv6 {
			params = " family inet6 hashsize 1024 maxelem 65536"
		}
		testutil.Run(t, "ipset create "+s.set.Name+" "+s.set.Type.String()+params+" -exist; ipset add "+s.set.Name+" "+s.text)
		wantEntries(t, c, s.set, s.entry)
	}
}

func TestAWrongTypeIsReplacedUnlessInUse(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	s := Set{Name: "S", Type: HashIP}
	for _, wrong := range []string{"hash:net", "hash:ip family inet6"} {
		testutil.Run(t, "ipset create S "+wrong+"; ipset create HOLDER list:set; ipset add HOLDER S")
		if _, err := c.Entries(s); !errors.Is(err, ErrWrongType) || !strings.Contains(err.Error(), "and not hash:ip (IPv4)") {
			t.Errorf("Entries of a %s: %v", wrong, err)
		}
		ensure := c.Ensure(s)
		destroy := c.Destroy("S")
		if !errors.Is(ensure, ErrInUse) || !errors.Is(destroy, ErrInUse) {
			t.Errorf("a %s in use: Ensure: %v; Destroy: %v", wrong, ensure, destroy)
		}
		testutil.Run(t, "ipset destroy HOLDER")
		must(t, c.Ensure(s))
		wantOutput(t, "ipset save | cut -d' ' -f1-5; ipset destroy", "create S hash:ip family inet")
	}
}

func TestAFullSetGrowsInPlace(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	s := Set{Name: "S", Type: HashIP}
	testutil.Run(t, "ipset create "+tempName("S")+" hash:net") // as after a crash
	testutil.Run(t, "ipset create S hash:ip maxelem 2; ipset create HOLDER list:set; ipset add HOLDER S")
	must(t, c.Ensure(s))
	errs := c.Apply([]Op{
		{Set: s, Entry: host(1)},
		{Set: s, Entry: host(2)},
		{Set: s, Entry: host(3)},
		{Set: s}, // invalid
		{Set: s, Entry: host(4)},
		{Set: s, Entry: host(3), Delete: true},
	})
	if errs[3] == nil {
		t.Error("an entry without an address was added")
	}
	must(t, slices.Delete(errs, 3, 4)...)
	wantEntries(t, c, s, host(1), host(2), host(4))
	wantOutput(t, "ipset list -n | sort; ipset test HOLDER S", "HOLDER\nS")
	for name, want := range map[string]uint16{"S": 1, "HOLDER": 2} {
		if got, err := c.Index(name); err != nil || got != want {
			t.Errorf("index of %s = %d, %v; want %d", name, got, err, want)
		}
	}
	if _, err := c.Index("MISSING"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("index of a missing set: %v", err)
	}
}

func TestGrowsPastKubeProxysLimitBesideADump(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	const n = defaultMaxElem + 1000
	c := open(t)
	s := Set{Name: "S", Type: HashIP}
	ops := make([]Op, n)
	for i := range ops {
		ops[i] = Op{Set: s, Entry: host(i)}
	}
	must(t, c.Ensure(s))
	must(t, c.Apply(ops[:defaultMaxElem])...)
	wantOutput(t, "ipset list -t S | grep -o 'maxelem [0-9]*'", "maxelem 65536")

	var writer sync.WaitGroup
	var errs []error
	writer.Go(func() { errs = c.Apply(ops[defaultMaxElem:]) })
	for range 10 {
		if got, err := c.Entries(s); err != nil || len(got) < defaultMaxElem {
			t.Errorf("while growing: %d entries and %v", len(got), err)
		}
	}
	writer.Wait()
	must(t, errs...)
	wantOutput(t, "ipset list -t | grep entries", "Number of entries: 66536")
}

func TestCheckTypeNamesAMissingType(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	if err := open(t).CheckType(99); !errors.Is(err, unix.Errno(nl.IPSET_ERR_FIND_TYPE)) {
		t.Errorf("got %v", err)
	}
}

func TestMissingPrivilegeFailsEveryOp(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.DropPrivileges(t)
	c := open(t)
	s := Set{Name: "S", Type: HashIP}
	errs := c.Apply([]Op{{Set: s, Entry: host(1)}, {Set: s, Entry: host(2)}, {Set: s, Entry: host(3), Delete: true}})
	for i, err := range append(errs, c.CheckType(HashIP)) {
		if !errors.Is(err, os.ErrPermission) {
			t.Errorf("result %d: %v", i, err)
		}
	}
}
