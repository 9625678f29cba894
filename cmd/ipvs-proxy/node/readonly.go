package node

import (
	"net/netip"
	"sync"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/prober"
)

// OneShot makes the options for Proxiers that plan once and then end, as in the dump and in check.
// It asks the kernel only once for IPv6 and for each module, however often the dump redraws.
type OneShot struct {
	kernel *Kernel
	// HasIPv6 reports whether the kernel can proxy IPv6.
	HasIPv6 func() bool
	prober  *prober.Prober
	local   Addresses
}

// OneShot returns a OneShot for this kernel.
func (k *Kernel) OneShot() *OneShot {
	o := &OneShot{kernel: k, HasIPv6: sync.OnceValue(func() bool { return k.CheckIPv6() == nil })}
	o.prober = k.NewProber(func() []netip.Addr { return o.local.Addrs() }, zap.NewNop())
	return o
}

// Options returns the options for a Proxier that plans a store. The kernel clients in them
// can write, so pass the options only to a function that writes nothing, such as proxier.DryRun.
func (o *OneShot) Options(store *cluster.Store) (options proxier.Options, err error) {
	if o.local, err = ReadAddresses(); err != nil {
		return proxier.Options{}, err
	}
	clients := o.kernel.ForProxier()
	clients.Local = o.local
	return proxier.Options{
		Config: o.kernel.Config, IPv6: o.HasIPv6(), Store: store, Kernel: clients,
		Prober: o.prober, Features: o.kernel.dryFeatures(store, o.HasIPv6()),
	}, nil
}

// Addresses holds the addresses that the node's own devices had at one moment.
type Addresses struct {
	addrs    []netip.Addr
	networks []netip.Prefix
}

// ReadAddresses reads the addresses of the node's own devices once.
func ReadAddresses() (Addresses, error) {
	local, err := host.WatchAddresses(zap.NewNop())
	if err != nil {
		return Addresses{}, err
	}
	defer local.Close()
	return Addresses{local.Addrs(), local.Networks()}, nil
}

// Addrs returns the addresses.
func (a Addresses) Addrs() []netip.Addr { return a.addrs }

// Networks returns the addresses with their prefix lengths.
func (a Addresses) Networks() []netip.Prefix { return a.networks }

// Changed returns a channel that never signals.
func (Addresses) Changed() <-chan struct{} { return nil }

// LocalNetworks reads the addresses of the node's own devices, each with its prefix length.
func LocalNetworks() ([]netip.Prefix, error) {
	local, err := ReadAddresses()
	return local.networks, err
}
