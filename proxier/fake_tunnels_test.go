package proxier

import (
	"cmp"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/direct"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
)

func (f *fake) hasTunnelRules(ipv6 bool) bool {
	rules, _ := extensionIn[direct.Rules](f.installed)
	return f.elements != nil && (ipv6 && rules.IPv6.On || !ipv6 && rules.IPv4.On)
}

// extensionIn returns the extension of one type among the rules, and whether there is one.
func extensionIn[E netfilter.Extension](rules netfilter.Config) (found E, ok bool) {
	for _, extension := range rules.Extensions {
		if found, ok = extension.(E); ok {
			break
		}
	}
	return found, ok
}

// hasSetOf reports whether the installed rules have the element's set.
func (f *fake) hasSetOf(e netfilter.Element) bool {
	family := nft.FamilyFor(e.Key.Addr.Addr().Is6())
	return e.Set <= netfilter.Guarded || slices.ContainsFunc(f.installed.Extensions, func(extension netfilter.Extension) bool {
		return slices.Contains(extension.Needs(family).Sets, e.Set)
	})
}

func (f *fake) change(do func()) {
	defer f.lock()()
	do()
}

type fakeTunnels struct{ *fake }

func (f fakeTunnels) Check(bool) error {
	defer f.lock()()
	return f.tunnelFault
}

func (f fakeTunnels) Use(ipv6 bool) (direct.TunnelUse, error) {
	defer f.lock()()
	switch {
	case !f.hasTunnelRules(ipv6):
		return direct.NoTunnel, nil
	case f.tunnelInUse:
		return direct.TunnelInUse, nil
	default:
		return direct.TunnelIdle, nil
	}
}

func (f fakeTunnels) Device(ipv6 bool) feature.Device { return fakeTunnelDevice{f.fake, ipv6} }

type fakeTunnelDevice struct {
	*fake
	ipv6 bool
}

func (d fakeTunnelDevice) Name() string { return direct.Device{IPv6: d.ipv6}.Name() }

func (d fakeTunnelDevice) Ensure() error {
	d.change(func() { *d.tunnelDevices.Of(d.ipv6) = true })
	return nil
}

func (d fakeTunnelDevice) Delete() error {
	d.change(func() { *d.tunnelDevices.Of(d.ipv6) = false })
	return nil
}

func (d fakeTunnelDevice) Intact() (bool, error) {
	defer d.lock()()
	return *d.tunnelDevices.Of(d.ipv6), nil
}

type fakeOrder struct{ *fake }

func (f fakeOrder) Recreate(ops []ipvs.Op) (err error) {
	defer f.lock()()
	table := fakeIPVS(f)
	for _, op := range ops {
		err = cmp.Or(err, table.apply(ipvs.Op{Verb: ipvs.DeleteReal, Key: op.Key, Real: op.Real}), table.apply(op))
	}
	return err
}

func (f fakeOrder) ApplyWithoutWalk(ops []ipvs.Op) []error { return fakeIPVS(f).Apply(ops) }

type tapTunnels struct {
	direct.Kernel
	tap *tap
}

func (t tapTunnels) Device(ipv6 bool) feature.Device {
	return tapTunnelDevice{t.Kernel.Device(ipv6), t.tap}
}

type tapTunnelDevice struct {
	feature.Device
	tap *tap
}

func (d tapTunnelDevice) Ensure() error {
	return d.tap.pass(ensureCall, "ensure tunnel "+d.Name(), d.Device.Ensure)
}

func (d tapTunnelDevice) Delete() error {
	if there, _ := d.Intact(); !there {
		return d.Device.Delete()
	}
	return d.tap.pass(writeCall, "delete tunnel "+d.Name(), d.Device.Delete)
}

type tapOrder struct{ *tap }

func (t tapOrder) Recreate(ops []ipvs.Op) error {
	return cmp.Or(tapWrites(t.tap, "again ", ops, func(one []ipvs.Op) []error { return []error{t.inner.Order.Recreate(one)} })...)
}

const withoutWalk = "without a walk, "

func (t tapOrder) ApplyWithoutWalk(ops []ipvs.Op) []error {
	return tapWrites(t.tap, withoutWalk, ops, t.inner.Order.ApplyWithoutWalk)
}
