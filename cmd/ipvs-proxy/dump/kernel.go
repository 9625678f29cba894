package dump

import (
	"context"
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
)

// Kernel is all that the dump asks of the node. None of it writes.
type Kernel struct {
	VirtualServers func() ([]ipvs.VirtualServer, error)
	VirtualServer  func(ipvs.Key) (ipvs.VirtualServer, bool, error)
	RealServers    func(ipvs.Key) ([]ipvs.RealServer, error)
	Bound          func() ([]netip.Addr, error)
	Networks       func() ([]netip.Prefix, error)
	Entries        func(ipset.Set) ([]ipset.Entry, error)
	Elements       func(withIPv6 bool) ([]netfilter.Element, error)

	HasIPv6 func() bool
	// ProxierOptions returns the options for a Proxier in this process that plans a store.
	ProxierOptions func(*cluster.Store) (proxier.Options, error)

	// For --connections.
	Connections func(visit func(ipvs.Connection) error) error
	FlowStart   func(protocol uint8, src, dst netip.AddrPort) (time.Time, error)

	// For --rejected and --explain.
	RejectedClients func() (clients []netfilter.RejectedClient, full bool, err error)

	// For --diff.
	DryRun       func(context.Context, proxier.Options) (*proxier.Writes, error)
	CompareRules func(netfilter.Config) (netfilter.Differences, error)
	Leftovers    func() (kubeproxy.Mode, error)
	WrongSysctls func() ([]string, error)
}
