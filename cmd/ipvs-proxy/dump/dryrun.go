package dump

import (
	"context"
	"net/netip"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
)

// Writes is what a sync would have written.
type Writes struct {
	IPVS                        []ipvs.Op
	Sets                        []ipset.Op
	Bind, Unbind                []netip.Addr
	AddRoutes, RemoveRoutes     []ipvs.SourceRoute
	AddElements, RemoveElements []netfilter.Element
	Tunnels                     []string // the devices to create or mend
	// Rules would be installed whatever the kernel holds.
	Rules netfilter.Config
}

// DryRun runs the proxier's first sync, but only notes the writes. It takes the configuration, the store and the kernel from options.
func DryRun(ctx context.Context, options proxier.Options) (*Writes, error) {
	w := &Writes{}
	k := &options.Kernel
	k.IPVS = dryIPVS{k.IPVS, w}
	k.Device = dryDevice{k.Device, w}
	k.Sets = drySets{k.Sets, w}
	k.Rules = dryRules{k.Rules, w}
	k.Tunnels = dryTunnels{k.Tunnels, w}
	k.Settings = inert{}
	options.Checks = inert{}
	options.Log = zap.NewNop() // and a single sync never scans flows
	return w, proxier.New(options).SyncOnce(ctx)
}

// note stands in for a write that succeeds.
func note[T any](list *[]T, items []T) []error {
	*list = append(*list, items...)
	return make([]error, len(items))
}

// The types below embed only what reads, so that no write can slip through.

type tableReader interface {
	VirtualServers() ([]ipvs.VirtualServer, error)
	VirtualServer(ipvs.Key) (ipvs.VirtualServer, bool, error)
	RealServers(ipvs.Key) ([]ipvs.RealServer, error)
	Summaries() ([]ipvs.Summary, error)
	CheckScheduler(name string) error
}

type dryIPVS struct {
	tableReader
	w *Writes
}

func (t dryIPVS) Apply(ops []ipvs.Op) []error { return note(&t.w.IPVS, ops) }

type deviceReader interface {
	Addresses() ([]netip.Addr, error)
	SourceRoutes() ([]ipvs.SourceRoute, error)
}

type dryDevice struct {
	deviceReader
	w *Writes
}

func (dryDevice) Ensure() error                       { return nil }
func (dryDevice) AllowFragments([]netip.Addr) error   { return nil }
func (d dryDevice) Bind(addrs []netip.Addr) []error   { return note(&d.w.Bind, addrs) }
func (d dryDevice) Unbind(addrs []netip.Addr) []error { return note(&d.w.Unbind, addrs) }

func (d dryDevice) AddSourceRoutes(routes []ipvs.SourceRoute) []error {
	return note(&d.w.AddRoutes, routes)
}

func (d dryDevice) RemoveSourceRoutes(routes []ipvs.SourceRoute) []error {
	return note(&d.w.RemoveRoutes, routes)
}

type setReader interface {
	Entries(ipset.Set) ([]ipset.Entry, error)
	Size(ipset.Set) (int, error)
	Contains(ipset.Set, ipset.Entry) (bool, error)
}

type drySets struct {
	setReader
	w *Writes
}

func (drySets) Ensure(ipset.Set) error         { return nil }
func (s drySets) Apply(ops []ipset.Op) []error { return note(&s.w.Sets, ops) }

type ruleReader interface {
	Intact() (bool, error)
	Elements(withIPv6 bool) ([]netfilter.Element, error)
}

type dryRules struct {
	ruleReader
	w *Writes
}

func (r dryRules) Install(config netfilter.Config) error    { r.w.Rules = config; return nil }
func (r dryRules) Add(elements []netfilter.Element) []error { return note(&r.w.AddElements, elements) }
func (r dryRules) Remove(elements []netfilter.Element) []error {
	return note(&r.w.RemoveElements, elements)
}
func (dryRules) Bypass(ipvs.Key, netip.AddrPort) error { return nil }
func (dryRules) EndBypass(ipvs.Key) error              { return nil }

type tunnelReader interface {
	Check(ipv6 bool) error
	Use(ipv6 bool) (netfilter.TunnelUse, error)
	Intact(ipv6 bool) (bool, error)
}

type dryTunnels struct {
	tunnelReader
	w *Writes
}

func (t dryTunnels) Ensure(ipv6 bool) error {
	if intact, _ := t.Intact(ipv6); !intact {
		t.w.Tunnels = append(t.w.Tunnels, ipvs.TunnelDevice{IPv6: ipv6}.Name())
	}
	return nil
}

func (dryTunnels) Delete(bool) error        { return nil }
func (dryTunnels) Recreate([]ipvs.Op) error { return nil }

func (t dryTunnels) ApplyWithoutWalk(ops []ipvs.Op) []error { return note(&t.w.IPVS, ops) }

// inert takes the place of the sysctls and of the health-check servers.
type inert struct{}

func (inert) Ensure() ([]string, error) { return nil, nil }
func (inert) Set(healthcheck.Check)     {}
func (inert) Remove(uint16)             {}
func (inert) SetAddresses([]netip.Addr) {}
