package proxier

import (
	"cmp"
	"fmt"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
)

func (f *fake) hasTunnelRules(ipv6 bool) bool {
	return f.elements != nil && (ipv6 && f.installed.Tunnel6.On || !ipv6 && f.installed.Tunnel4.On)
}

func (f *fake) hasSetOf(e netfilter.Element) bool {
	return e.Set < netfilter.Direct || f.hasTunnelRules(e.Key.Addr.Addr().Is6())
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

func (f fakeTunnels) Use(ipv6 bool) (netfilter.TunnelUse, error) {
	defer f.lock()()
	switch {
	case !f.hasTunnelRules(ipv6):
		return netfilter.NoTunnel, nil
	case f.tunnelInUse:
		return netfilter.TunnelInUse, nil
	default:
		return netfilter.TunnelIdle, nil
	}
}

func (f fakeTunnels) Ensure(ipv6 bool) error {
	f.change(func() { *f.tunnelDevices.Of(ipv6) = true })
	return nil
}

func (f fakeTunnels) Delete(ipv6 bool) error {
	f.change(func() { *f.tunnelDevices.Of(ipv6) = false })
	return nil
}

func (f fakeTunnels) Intact(ipv6 bool) (bool, error) {
	defer f.lock()()
	return *f.tunnelDevices.Of(ipv6), nil
}

func (f fakeTunnels) Recreate(ops []ipvs.Op) (err error) {
	defer f.lock()()
	table := fakeIPVS(f)
	for _, op := range ops {
		err = cmp.Or(err, table.apply(ipvs.Op{Verb: ipvs.DeleteReal, Key: op.Key, Real: op.Real}), table.apply(op))
	}
	return err
}

func (f fakeTunnels) ApplyWithoutWalk(ops []ipvs.Op) []error { return fakeIPVS(f).Apply(ops) }

type tapTunnels struct{ *tap }

func (t tapTunnels) Intact(ipv6 bool) (bool, error) { return t.inner.Tunnels.Intact(ipv6) }

func (t tapTunnels) Use(ipv6 bool) (netfilter.TunnelUse, error) { return t.inner.Tunnels.Use(ipv6) }

func (t tapTunnels) Ensure(ipv6 bool) error {
	return t.pass(ensureCall, fmt.Sprint("ensure tunnel ", ipv6), func() error { return t.inner.Tunnels.Ensure(ipv6) })
}

func (t tapTunnels) Delete(ipv6 bool) error {
	if there, _ := t.Intact(ipv6); !there {
		return t.inner.Tunnels.Delete(ipv6)
	}
	return t.pass(writeCall, fmt.Sprint("delete tunnel ", ipv6), func() error { return t.inner.Tunnels.Delete(ipv6) })
}

func (t tapTunnels) Recreate(ops []ipvs.Op) error {
	return cmp.Or(tapWrites(t.tap, "again ", ops, func(one []ipvs.Op) []error { return []error{t.inner.Tunnels.Recreate(one)} })...)
}

const withoutWalk = "without a walk, "

func (t tapTunnels) ApplyWithoutWalk(ops []ipvs.Op) []error {
	return tapWrites(t.tap, withoutWalk, ops, t.inner.Tunnels.ApplyWithoutWalk)
}
