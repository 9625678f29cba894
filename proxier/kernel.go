package proxier

import (
	"context"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
)

// Kernel is all that the proxier's core reads and writes. Each client must be safe for concurrent use.
// A method that writes a list returns one error, or nil, for each item. Listing something that does not exist gives an empty list.
type Kernel struct {
	IPVS   ipvsClient
	Order  orderClient
	Device deviceClient
	Sets   setsClient
	Rules  rulesClient
	Flows  flowTable
	// RoutesPastIPVS, if given, reports whether the rules serve some clients of every Service by DNAT.
	RoutesPastIPVS func() bool
	// Settings are the sysctls and IPVS's timeouts. Ensure names the settings that it had to change.
	Settings interface {
		Ensure() (changed []string, err error)
	}
	// Local watches the addresses on the node's own devices.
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

// orderClient has the writes to IPVS that order.go needs.
type orderClient interface {
	// Recreate deletes real servers and creates them again, so that they are the newest of their virtual servers. Their connections stay.
	Recreate([]ipvs.Op) error
	// ApplyWithoutWalk is like Apply. But its deletions start no walk of the connection table, which could overlap a later Recreate.
	ApplyWithoutWalk([]ipvs.Op) []error
}

// deviceClient is for kube-ipvs0.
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

type flowTable interface {
	Delete(ctx context.Context, filter conntrack.Filter, stale func(conntrack.Flow) bool) (int, error)
}

// healthChecks serves the Services' health-check ports.
type healthChecks interface {
	Set(healthcheck.Check)
	Remove(port uint16)
	SetAddresses([]netip.Addr)
}

// Predecessor stands for the rules that another proxy has left on this node.
type Predecessor interface {
	// Serving reports whether those rules forward Service traffic by themselves, without IPVS.
	Serving() (bool, error)
	Remove() error
}

type noPredecessor struct{}

func (noPredecessor) Serving() (bool, error) { return false, nil }
func (noPredecessor) Remove() error          { return nil }
