package proxier

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
)

// tap stands between the proxier and a kernel, fake or real. It records each
// call in words, passes writes on one at a time, and can make any call fail.
type tap struct {
	inner Kernel

	mu         sync.Mutex
	calls      []call
	fault      func(text string) fault // may be nil
	afterWrite func(text string)       // may be nil
}

type call struct {
	kind callKind
	text string
}

type callKind uint8

const (
	readCall   callKind = iota
	ensureCall          // makes sure of the device, a set, the rules or the settings
	writeCall
	sweepCall
)

type fault uint8

const (
	noFault   fault = iota
	refused         // the call fails and does nothing
	lostReply       // the call takes effect, and is reported as failed
)

// failing gives a fault to the calls whose text has a prefix.
func failing(prefix string, how fault) func(string) fault {
	return func(text string) fault {
		if strings.HasPrefix(text, prefix) {
			return how
		}
		return noFault
	}
}

func (t *tap) setFault(fault func(string) fault) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fault = fault
}

func (t *tap) setAfterWrite(hook func(string)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.afterWrite = hook
}

// take returns the calls since it was last called.
func (t *tap) take() []call {
	t.mu.Lock()
	defer t.mu.Unlock()
	calls := t.calls
	t.calls = nil
	return calls
}

func (t *tap) pass(kind callKind, text string, do func() error) error {
	t.mu.Lock()
	t.calls = append(t.calls, call{kind, text})
	decide := t.fault
	hook := t.afterWrite
	t.mu.Unlock()

	how := noFault
	if decide != nil {
		how = decide(text)
	}
	if how == refused {
		return fmt.Errorf("%s: %w", text, unix.ENOMEM)
	}
	err := do()
	if kind == writeCall && hook != nil {
		hook(text)
	}
	if how == lostReply {
		return fmt.Errorf("%s: %w", text, unix.ENOBUFS)
	}
	return err
}

func tapRead[T any](t *tap, what string, read func() (T, error)) (T, error) {
	var found, none T
	if err := t.pass(readCall, "read "+what, func() (err error) { found, err = read(); return err }); err != nil {
		return none, err
	}
	return found, nil
}

func tapWrites[T fmt.Stringer](t *tap, verb string, items []T, apply func([]T) []error) []error {
	return each(items, func(item T) error {
		return t.pass(writeCall, verb+item.String(), func() error { return apply([]T{item})[0] })
	})
}

func (t *tap) kernel() Kernel {
	return Kernel{IPVS: tapIPVS{t}, Device: tapDevice{t}, Sets: tapSets{t}, Rules: tapRules{t}, Flows: t, Settings: t, Order: tapOrder{t}}
}

// Ensure stands in for the sysctls, which are always right.
func (t *tap) Ensure() ([]string, error) {
	return nil, t.pass(ensureCall, "ensure settings", func() error { return nil })
}

func (t *tap) Delete(ctx context.Context, filter conntrack.Filter, stale func(conntrack.Flow) bool) (deleted int, err error) {
	text := fmt.Sprint("sweep ", ipvs.Protocol(filter.Protocol))
	if filter.IPv6 {
		text += " over IPv6"
	}
	err = t.pass(sweepCall, text, func() (err error) {
		deleted, err = t.inner.Flows.Delete(ctx, filter, stale)
		return err
	})
	return deleted, err
}

type tapIPVS struct{ *tap }

func (t tapIPVS) VirtualServers() ([]ipvs.VirtualServer, error) {
	return tapRead(t.tap, "virtual servers", t.inner.IPVS.VirtualServers)
}

func (t tapIPVS) VirtualServer(key ipvs.Key) (ipvs.VirtualServer, bool, error) {
	var exists bool
	found, err := tapRead(t.tap, key.String(), func() (found ipvs.VirtualServer, err error) {
		found, exists, err = t.inner.IPVS.VirtualServer(key)
		return found, err
	})
	return found, exists && err == nil, err
}

func (t tapIPVS) RealServers(key ipvs.Key) ([]ipvs.RealServer, error) {
	return tapRead(t.tap, "real servers of "+key.String(), func() ([]ipvs.RealServer, error) { return t.inner.IPVS.RealServers(key) })
}

func (t tapIPVS) Summaries() ([]ipvs.Summary, error) {
	return tapRead(t.tap, "summaries", t.inner.IPVS.Summaries)
}

func (t tapIPVS) Apply(ops []ipvs.Op) []error { return tapWrites(t.tap, "", ops, t.inner.IPVS.Apply) }

type tapDevice struct{ *tap }

func (t tapDevice) Ensure() error { return t.pass(ensureCall, "ensure device", t.inner.Device.Ensure) }

func (t tapDevice) Addresses() ([]netip.Addr, error) {
	return tapRead(t.tap, "addresses", t.inner.Device.Addresses)
}

func (t tapDevice) Bind(addrs []netip.Addr) []error {
	return tapWrites(t.tap, "bind ", addrs, t.inner.Device.Bind)
}

func (t tapDevice) Unbind(addrs []netip.Addr) []error {
	return tapWrites(t.tap, "unbind ", addrs, t.inner.Device.Unbind)
}

func (t tapDevice) AllowFragments(addrs []netip.Addr) error {
	return t.inner.Device.AllowFragments(addrs)
}

func (t tapDevice) SourceRoutes() ([]ipvs.SourceRoute, error) {
	return tapRead(t.tap, "routes", t.inner.Device.SourceRoutes)
}

func (t tapDevice) AddSourceRoutes(routes []ipvs.SourceRoute) []error {
	return tapWrites(t.tap, "add route ", routes, t.inner.Device.AddSourceRoutes)
}

func (t tapDevice) RemoveSourceRoutes(routes []ipvs.SourceRoute) []error {
	return tapWrites(t.tap, "remove route ", routes, t.inner.Device.RemoveSourceRoutes)
}

type tapSets struct{ *tap }

func (t tapSets) Ensure(set ipset.Set) error {
	return t.pass(ensureCall, "ensure ipset "+set.Name, func() error { return t.inner.Sets.Ensure(set) })
}

func (t tapSets) Entries(set ipset.Set) ([]ipset.Entry, error) {
	return tapRead(t.tap, "ipset "+set.Name, func() ([]ipset.Entry, error) { return t.inner.Sets.Entries(set) })
}

func (t tapSets) Size(set ipset.Set) (int, error) {
	return tapRead(t.tap, "the size of "+set.Name, func() (int, error) { return t.inner.Sets.Size(set) })
}

func (t tapSets) Contains(set ipset.Set, entry ipset.Entry) (bool, error) {
	return tapRead(t.tap, "an entry of "+set.Name, func() (bool, error) { return t.inner.Sets.Contains(set, entry) })
}

func (t tapSets) Apply(ops []ipset.Op) []error { return tapWrites(t.tap, "", ops, t.inner.Sets.Apply) }

type tapRules struct{ *tap }

func (t tapRules) Install(config netfilter.Config) error {
	return t.pass(ensureCall, "install rules", func() error { return t.inner.Rules.Install(config) })
}

func (t tapRules) Status() (netfilter.Status, error) {
	return tapRead(t.tap, "rules", t.inner.Rules.Status)
}

func (t tapRules) Update() (repaired bool, err error) {
	err = t.pass(ensureCall, "update rules", func() (err error) {
		repaired, err = t.inner.Rules.Update()
		return err
	})
	return repaired, err
}

func (t tapRules) Elements(withIPv6 bool) ([]netfilter.Element, error) {
	return tapRead(t.tap, "elements", func() ([]netfilter.Element, error) { return t.inner.Rules.Elements(withIPv6) })
}

func (t tapRules) Add(elements []netfilter.Element) []error {
	return tapWrites(t.tap, "add element ", elements, t.inner.Rules.Add)
}

func (t tapRules) Remove(elements []netfilter.Element) []error {
	return tapWrites(t.tap, "remove element ", elements, t.inner.Rules.Remove)
}

func (t tapRules) Bypass(key ipvs.Key, to netip.AddrPort) error {
	return t.pass(writeCall, fmt.Sprint("bypass ", key, " to ", to), func() error { return t.inner.Rules.Bypass(key, to) })
}

func (t tapRules) EndBypass(key ipvs.Key) error {
	return t.pass(writeCall, "end the bypass of "+key.String(), func() error { return t.inner.Rules.EndBypass(key) })
}
