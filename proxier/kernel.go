package proxier

import (
	"context"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/outlier"
)

// Kernel is all that the proxier reads and writes. Each part must be safe for
// concurrent use. A method that takes a list returns an error slot for each
// item, and a list of what does not exist is empty.
type Kernel struct {
	IPVS   ipvsClient
	Device deviceClient
	Sets   setsClient
	Rules  rulesClient
	Flows  flowTable
	// Outliers and Dial serve outlier detection.
	Outliers interface {
		outlier.Traffic
		CheckOutlierDetection() error
	}
	Dial    outlier.Dial
	Tunnels Tunnels
	// RoutesPastIPVS, if given, reports whether the rules serve some clients of every Service by DNAT.
	RoutesPastIPVS func() bool
	// Settings are the sysctls and timeouts. Ensure names those that it had to change.
	Settings interface {
		Ensure() (changed []string, err error)
	}
	// Local has the addresses on the node's own devices.
	Local interface {
		Networks() []netip.Prefix
		Changed() <-chan struct{}
	}
	Alarms Alarms
}

type ipvsClient interface {
	VirtualServers() ([]ipvs.VirtualServer, error)
	VirtualServer(ipvs.Key) (ipvs.VirtualServer, bool, error)
	RealServers(ipvs.Key) ([]ipvs.RealServer, error)
	Summaries() ([]ipvs.Summary, error)
	Apply([]ipvs.Op) []error
}

type deviceClient interface {
	Ensure() error
	Addresses() ([]netip.Addr, error)
	Bind([]netip.Addr) []error
	Unbind([]netip.Addr) []error
	AllowFragments([]netip.Addr) error
	SourceRoutes() ([]ipvs.SourceRoute, error)
	AddSourceRoutes([]ipvs.SourceRoute) []error
	RemoveSourceRoutes([]ipvs.SourceRoute) []error
}

type setsClient interface {
	Ensure(ipset.Set) error
	Entries(ipset.Set) ([]ipset.Entry, error)
	Size(ipset.Set) (int, error)
	Contains(ipset.Set, ipset.Entry) (bool, error)
	Apply([]ipset.Op) []error
}

type rulesClient interface {
	Install(netfilter.Config) error
	Status() (netfilter.Status, error)
	Update() (repaired bool, err error)
	Elements(withIPv6 bool) ([]netfilter.Element, error)
	Add([]netfilter.Element) []error
	Remove([]netfilter.Element) []error
	Bypass(key ipvs.Key, to netip.AddrPort) error
	EndBypass(ipvs.Key) error
}

// Tunnels serves direct server return, in the family that each call names.
type Tunnels interface {
	Use(ipv6 bool) (netfilter.TunnelUse, error)
	// These three are for the device.
	Ensure(ipv6 bool) error
	Intact(ipv6 bool) (bool, error)
	Delete(ipv6 bool) error
	// Recreate makes real servers the newest of their virtual servers, and keeps their connections.
	Recreate([]ipvs.Op) error
	// ApplyWithoutWalk is IPVS.Apply, but its deletions start no walk of the connection table that could overlap a later Recreate.
	ApplyWithoutWalk([]ipvs.Op) []error
}

type flowTable interface {
	Delete(ctx context.Context, filter conntrack.Filter, stale func(conntrack.Flow) bool) (int, error)
}

// healthChecks serves the Services' health-check ports.
type healthChecks interface {
	Set(healthcheck.Check)
	Remove(port uint16)
	SetAddresses([]netip.Addr)
}
