package node

import (
	"net/netip"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
)

// OneShotOptions returns the options for a Proxier that plans once and then ends, as in the dump and in check.
// The kernel clients in the options can write, so pass the options
// only to a function that writes nothing, such as proxier.DryRun.
func (k *Kernel) OneShotOptions(store *cluster.Store) (proxier.Options, error) {
	local, err := ReadAddresses()
	if err != nil {
		return proxier.Options{}, err
	}
	kernel := k.ForProxier()
	kernel.Local = local
	withIPv6 := k.CheckIPv6() == nil
	return proxier.Options{
		Config: k.Config, IPv6: withIPv6, Store: store, Kernel: kernel,
		Prober: k.NewProber(local.Addrs, zap.NewNop()), Features: k.dryFeatures(store, withIPv6),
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
