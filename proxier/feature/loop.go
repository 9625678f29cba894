package feature

import (
	"context"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Loop is what the proxier offers a Feature. Any goroutine may call Post and Report. Only the loop's goroutine may call the other methods.
type Loop interface {
	// Post has the loop run a function between two syncs. It does not wait for the function to end, and does nothing once ctx has ended.
	Post(ctx context.Context, do func())
	// Report returns the way to the log, the metrics and the Events.
	Report() metrics.Reporter

	// Node returns this node as the plans see it. It is nil until the feature's Start has returned.
	Node() *plan.Node
	// Frontend returns the frontend that a virtual server is to serve, or nil if no Service has it.
	Frontend(key ipvs.Key) *plan.Frontend
	// HasRealServers reports whether the kernel may have a real server in a virtual server.
	HasRealServers(key ipvs.Key) bool
	// Owner returns the Service that a virtual server is to serve, or the zero name.
	Owner(key ipvs.Key) cluster.Name
	// OwnersOfAddresses returns, for each of the addresses that has a virtual server, its Service. If several Services share
	// an address, that is the one whose claim beats the others. It looks at all virtual servers, unless addrs is empty.
	OwnersOfAddresses(addrs []netip.Addr) map[netip.Addr]cluster.Name
	// Replan runs a sync that plans these Services again. Call it only from a function that was given to Post.
	Replan(services []cluster.Name)

	// CountElement adds a user of an element if change is 1, and removes a user if change is -1. An element is in the kernel while it has a user.
	CountElement(element netfilter.Element, change int32)
	// Element returns what the loop knows of an element.
	Element(element netfilter.Element) ElementState

	// SetOtherProxyForwards says whether another proxy's DNAT rules forward Service traffic.
	// The conntrack entries that such rules make must be deleted when their endpoints go.
	SetOtherProxyForwards(forwards bool)
}

// ElementState is what the loop knows of an nftables element. After a failed write, it is neither Present nor Absent.
type ElementState struct{ Wanted, Present, Absent bool }

// Sync is one sync of the loop, as features see it.
type Sync struct {
	// Sync is what the metrics will be told. A feature may add its own figures.
	metrics.Sync
	Now time.Time
	// FollowsAudit is set for the sync that ends the periodic comparison with the kernel, once in each syncPeriod.
	FollowsAudit bool
	// Planned lists the plans that this sync has replaced, in order.
	Planned []PlanChange

	// The fields from here on are for AfterWrites.

	// RulesInstalled is set if the kernel has the rules that the features have asked for in this sync.
	RulesInstalled bool
	// HasBacklog is set while some virtual servers of large Services still serve an earlier plan.
	// It is also set after a restart, while some virtual server's real servers are unread.
	HasBacklog bool
	// Startup says how much of the first sync is in the kernel.
	// It is nil once the proxy is ready, and while kube-ipvs0 or the rules are missing.
	Startup *Startup

	// Again asks for another sync at once. A feature may set it.
	Again bool
}

// PlanChange is one Service's step from an old plan to a new one. A Service that does not exist has an empty plan.
type PlanChange struct {
	Name cluster.Name
	// Service is nil if it has been deleted.
	Service  *cluster.Service
	Old, New *plan.Plan
}

// Startup is the proxy's progress between the first sync and readiness.
type Startup struct {
	// Behind holds the virtual servers of the first sync that do not forward yet. It only shrinks. A feature must not modify it.
	Behind sets.Set[ipvs.Key]
	// WaitsForTurn is set if some virtual server in Behind is not fully written because its large Service takes several syncs.
	// It is also set after a restart, while some virtual server's real servers are unread.
	WaitsForTurn bool
	// NotReady keeps the proxy from becoming ready in this sync, although nothing is behind. A feature may set it.
	NotReady bool
}
