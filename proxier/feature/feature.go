// Package feature is the contract between the proxier's loop and the parts that it runs
// without knowing their names. Each such part lives in a package beside this one.
package feature

import (
	"context"
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Feature is one part of the proxy, with its own state, rules, devices and clean-up.
//
// A Feature does not write a Service's objects. It says what it wants, and the loop writes that in the order of its stages,
// retries it, audits it and shows it in a dry run. Embed Base to leave out the methods that a feature does not need.
//
// The loop's goroutine calls every method but Run and CleanUp. So a feature's state needs no lock, and no method may be slow.
// Each sync calls BeforeWrites, Devices, Rules and AfterWrites, in that order. At start, Rules is also called before BeforeWrites.
type Feature interface {
	// Start runs once the cluster has been listed, and before the first write. It reads what an earlier
	// proxy has left in the kernel, and may wait. After an error, here or in a later step of the start, it is called again.
	// A dry run calls Start too, so a feature whose Start writes or waits must offer a variant that does neither.
	Start(ctx context.Context, loop Loop) error
	// Run does the feature's slow work beside the loop, from the first sync until ctx ends. It reaches the loop by Loop.Post.
	Run(ctx context.Context)

	// Describe adds to observed what the feature has seen of a Service at run time. The loop asks before each plan, and for the dump.
	Describe(service cluster.Name, observed *Observed)
	// AppendElements appends the nftables elements that a frontend needs in the feature's sets. The result must depend on the frontend alone.
	AppendElements(elements []netfilter.Element, frontend *plan.Frontend) []netfilter.Element
	// Keeps reports whether an nftables element that has no user must stay in the kernel for now. The loop asks again with each retry.
	Keeps(element netfilter.Element, now time.Time) bool
	// Devices returns the feature's network devices, wanted or not.
	Devices() []DeviceWish
	// Rules returns the feature's sets and rules, or nil if it has none. When the value changes, the loop installs the rules again.
	Rules() netfilter.Extension

	// BeforeWrites runs in each sync, after the plans have been made.
	BeforeWrites(sync *Sync)
	// AfterWrites runs in each sync, after the last write.
	AfterWrites(sync *Sync)

	// CleanUp removes what the feature has in the kernel besides its rules and elements, for --cleanup and for handing the node
	// back to kube-proxy. It runs without a loop. It must not depend on the configuration, which may differ from the proxy's.
	CleanUp() error
}

// Observed is what features have seen of one Service at run time. Its maps are replaced, never modified.
type Observed struct {
	// Ejections are the endpoints that outlier detection has ejected for not answering. They are an input of the Service's plan.
	Ejections plan.Ejections
	// FormerPools are the Service's pools that the kernel has, with real servers. They are an input of the plan too.
	FormerPools []plan.PoolRecord
	// EjectedAt and Suspects are only for the dump.
	EjectedAt map[netip.Addr]time.Time
	Suspects  plan.Suspects
}

// Device is a network device of a feature. It must be a comparable value, and any goroutine may call its methods.
type Device interface {
	Name() string
	// Ensure creates the device, or mends it.
	Ensure() error
	// Intact reports whether Ensure would have nothing to do. The watchdog asks every second.
	Intact() (bool, error)
	// Delete removes the device, if it exists.
	Delete() error
}

// DeviceWish says whether a Device is to exist.
type DeviceWish struct {
	Device Device
	Wanted bool
}

// Base is a Feature that does nothing.
type Base struct{}

// Start implements Feature.
func (Base) Start(context.Context, Loop) error { return nil }

// Run implements Feature.
func (Base) Run(context.Context) {}

// Describe implements Feature.
func (Base) Describe(cluster.Name, *Observed) {}

// AppendElements implements Feature.
func (Base) AppendElements(elements []netfilter.Element, _ *plan.Frontend) []netfilter.Element {
	return elements
}

// Keeps implements Feature.
func (Base) Keeps(netfilter.Element, time.Time) bool { return false }

// Devices implements Feature.
func (Base) Devices() []DeviceWish { return nil }

// Rules implements Feature.
func (Base) Rules() netfilter.Extension { return nil }

// BeforeWrites implements Feature.
func (Base) BeforeWrites(*Sync) {}

// AfterWrites implements Feature.
func (Base) AfterWrites(*Sync) {}

// CleanUp implements Feature.
func (Base) CleanUp() error { return nil }
