package cluster

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// Store holds the latest known Services, EndpointSlices and Nodes, and records which of them have changed.
//
// A source writes with the Set, Delete and Replace methods. One consumer, the sync loop, waits on Changed,
// calls Take, and then reads the current value of each changed object. Any goroutine may read.
//
// A stored value is never modified, so a caller may keep what it reads but must not edit it. Storing a
// Service, slice or Node that equals the stored value records no change. A Store is safe for concurrent use.
type Store struct {
	changed wait.Signal

	mu       sync.Mutex // protects the fields below
	services map[Name]*Service
	slices   map[Name]*Slice
	byOwner  map[Name][]*Slice // sorted by name; replaced, never edited
	external int               // how many Services have an external address
	detects  int               // how many Services ask for outlier detection
	selects  int               // how many Services have a node selector
	node     *Node
	peers    Peers
	pending  Changes

	selectedBy map[Name]sets.Set[Name] // the Services whose weight rules name each Service
	ports      *portIndex              // nil while no Service has a port range

	takenServiceEvents, takenSliceEvents int
	lastQueued                           time.Time
	outOfContactSince                    time.Time
}

// Changes describes everything that has changed since the last call of Store.Take.
type Changes struct {
	// Services has an entry for each Service that changed, or whose slices or Others changed.
	Services map[Name]Change
	// Nodes is set if this node changed, or if SetPeers was called.
	Nodes bool
	// Since is when the first of the changes arrived; zero if there are none.
	Since time.Time
	// ServiceEvents and SliceEvents count the Service updates and the slice updates that these Changes cover.
	ServiceEvents, SliceEvents int
}

// Change holds the facts about one Service's updates that the latest values in the Store no longer show.
type Change struct {
	// Terminated lists the endpoints that were terminating in a slice version that has since been replaced or
	// deleted, sorted by address. The consumer may never have read that version, because the next update can
	// arrive between Take and the read.
	Terminated []netip.Addr
	// Triggered has one entry for each slice update that carried a new trigger time.
	Triggered []Trigger
}

// Trigger is when the control plane saw the cause of a slice's update.
type Trigger struct {
	At   time.Time
	IPv6 bool
}

// Stats counts a store's updates.
type Stats struct {
	// ServiceEvents and SliceEvents count every update that changed the store, including the pending updates.
	ServiceEvents, SliceEvents int
	// PendingServiceEvents and PendingSliceEvents count the updates that Take has not returned yet.
	PendingServiceEvents, PendingSliceEvents int
	// LastQueued is when the latest change arrived; zero before the first.
	LastQueued time.Time
}

// NewStore returns an empty store.
func NewStore() *Store {
	return &Store{
		changed:  wait.NewSignal(),
		services: map[Name]*Service{},
		slices:   map[Name]*Slice{},
		byOwner:  map[Name][]*Slice{},

		selectedBy: map[Name]sets.Set[Name]{},
	}
}

// Changed returns a channel that receives a value when Take may have new changes. Several changes can share
// one value.
func (s *Store) Changed() <-chan struct{} { return s.changed }

// Take returns all changes since the previous call, and clears them. It returns the zero Changes if nothing
// has changed, and never waits for a change.
//
// The result names the changed Services, but does not hold their values. The caller reads the values
// afterwards, and may then see a newer version. No update is lost: the next Take returns every update that
// arrives after this call. Only one consumer may call Take, because each change is returned only once.
func (s *Store) Take() Changes {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.pending
	s.pending = Changes{}
	s.takenServiceEvents += taken.ServiceEvents
	s.takenSliceEvents += taken.SliceEvents
	return taken
}

// Stats returns the counts at this moment.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{
		ServiceEvents:        s.takenServiceEvents + s.pending.ServiceEvents,
		SliceEvents:          s.takenSliceEvents + s.pending.SliceEvents,
		PendingServiceEvents: s.pending.ServiceEvents,
		PendingSliceEvents:   s.pending.SliceEvents,
		LastQueued:           s.lastQueued,
	}
}

// WaitingSince returns when the oldest pending change arrived. It returns the zero time if no change is
// pending.
func (s *Store) WaitingSince() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pending.Since
}

// Service returns the named Service and its slices. The slices are sorted by name. The Service is nil if it does not
// exist, but its slices may exist even then.
func (s *Store) Service(name Name) (*Service, []*Slice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.services[name], s.byOwner[name]
}

// Services returns every Service, in no particular order.
func (s *Store) Services() []*Service {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(make([]*Service, 0, len(s.services)), maps.Values(s.services))
}

// Node returns this node, or nil if it has not been seen.
func (s *Store) Node() *Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.node
}

// Peers returns the addresses of the other nodes and of the API server.
func (s *Store) Peers() Peers {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peers
}

// SetService adds or replaces a Service. An equal value is not a change.
func (s *Store) SetService(service *Service) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setService(service)
}

func (s *Store) setService(service *Service) {
	old := s.services[service.Name]
	if reflect.DeepEqual(old, service) {
		return
	}
	s.count(old, -1)
	s.count(service, 1)
	s.services[service.Name] = service
	s.relate(old, service)
	s.pending.ServiceEvents++
	s.mark(service.Name, s.pending.Services[service.Name])
}

// DeleteService removes a Service, if it is there. Its slices stay.
func (s *Store) DeleteService(name Name) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deleteService(name)
}

func (s *Store) deleteService(name Name) {
	old := s.services[name]
	if old == nil {
		return
	}
	s.count(old, -1)
	delete(s.services, name)
	s.relate(old, nil)
	s.pending.ServiceEvents++
	s.mark(name, s.pending.Services[name])
}

// count updates the counters external, detects and selects. The argument change is 1 for an added Service and -1 for a
// removed Service. A nil Service changes nothing.
func (s *Store) count(service *Service, change int) {
	if service != nil && service.HasExternalAddr() {
		s.external += change
	}
	if service != nil && service.Balancing.DetectsOutliers(false) {
		s.detects += change
	}
	if service != nil && service.Balancing.NodeSelector != nil {
		s.selects += change
	}
}

// SetSlice adds or replaces a slice. An equal value is not a change.
func (s *Store) SetSlice(slice *Slice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setSlice(slice)
}

func (s *Store) setSlice(slice *Slice) {
	old := s.slices[slice.Name]
	if reflect.DeepEqual(old, slice) {
		return
	}
	if old != nil {
		s.detach(old)
	}
	owner := slice.Owner()
	siblings := s.byOwner[owner]
	at, _ := slices.BinarySearchFunc(siblings, slice, func(a, b *Slice) int { return a.Name.Compare(b.Name) })
	s.byOwner[owner] = slices.Insert(slices.Clone(siblings), at, slice)
	s.slices[slice.Name] = slice

	change := s.pending.Services[owner]
	if !slice.Triggered.IsZero() && (old == nil || !old.Triggered.Equal(slice.Triggered)) {
		change.Triggered = append(change.Triggered, Trigger{At: slice.Triggered, IPv6: slice.hasIPv6() || old.hasIPv6()})
	}
	s.pending.SliceEvents++
	s.mark(owner, change)
	s.markSelecting(owner)
}

// DeleteSlice removes a slice, if it is there.
func (s *Store) DeleteSlice(name Name) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deleteSlice(name)
}

func (s *Store) deleteSlice(name Name) {
	if old := s.slices[name]; old != nil {
		s.detach(old)
		s.pending.SliceEvents++
	}
}

// SetNode replaces this node. An equal value is not a change.
func (s *Store) SetNode(node *Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !reflect.DeepEqual(s.node, node) {
		s.node = node
		s.pending.Nodes = true
		s.signal()
	}
}

// SetPeers replaces the addresses of the other nodes and of the API server. It always records a change. The caller
// must not modify the maps or lists in peers afterwards.
func (s *Store) SetPeers(peers Peers) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.peers = peers
	s.pending.Nodes = true
	s.signal()
}

// ReplaceServices replaces all stored Services with the given Services, atomically.
func (s *Store) ReplaceServices(all map[Name]*Service) {
	s.mu.Lock()
	defer s.mu.Unlock()
	replace(s.services, all, s.setService, s.deleteService)
}

// ReplaceSlices replaces all stored slices with the given slices, atomically. An endpoint that moved from one
// slice to another therefore never appears to be gone.
func (s *Store) ReplaceSlices(all map[Name]*Slice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	replace(s.slices, all, s.setSlice, s.deleteSlice)
}

// ReplaceAll replaces all stored Services and slices, atomically.
func (s *Store) ReplaceAll(allServices map[Name]*Service, allSlices map[Name]*Slice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	replace(s.slices, allSlices, s.setSlice, s.deleteSlice)
	replace(s.services, allServices, s.setService, s.deleteService)
}

func replace[V any](have, want map[Name]V, set func(V), remove func(Name)) {
	for name := range have {
		if _, ok := want[name]; !ok {
			remove(name)
		}
	}
	for _, value := range want {
		set(value)
	}
}

// HasExternalAddr reports whether any Service has an external or load-balancer IP to bind. Such an IP could be
// the address of another node.
func (s *Store) HasExternalAddr() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.external > 0
}

// NeedsNodeAddresses reports whether the proxy must know the other nodes' addresses: to keep from binding one, or to tell a node from an outside client.
func (s *Store) NeedsNodeAddresses() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.external > 0 || s.selects > 0
}

// AsksForOutlierDetection reports whether any Service turns on outlier detection with its annotation.
func (s *Store) AsksForOutlierDetection() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.detects > 0
}

// Slices returns every slice, in no particular order.
func (s *Store) Slices() []*Slice {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.slices))
}

// detach removes a slice from the store and marks its Service as changed. It records the slice's terminating
// endpoints in that change.
func (s *Store) detach(slice *Slice) {
	owner := slice.Owner()
	delete(s.slices, slice.Name)
	rest := slices.DeleteFunc(slices.Clone(s.byOwner[owner]), func(other *Slice) bool { return other == slice })
	if len(rest) == 0 {
		delete(s.byOwner, owner)
	} else {
		s.byOwner[owner] = rest
	}

	change := s.pending.Services[owner]
	for _, endpoint := range slice.Endpoints {
		if endpoint.Terminating {
			change.Terminated = append(change.Terminated, endpoint.Addr)
		}
	}
	slices.SortFunc(change.Terminated, netip.Addr.Compare)
	change.Terminated = slices.Compact(change.Terminated)
	s.mark(owner, change)
	s.markSelecting(owner)
}

func (s *Store) mark(name Name, change Change) {
	if s.pending.Services == nil {
		s.pending.Services = map[Name]Change{}
	}
	s.pending.Services[name] = change
	s.signal()
}

func (s *Store) signal() {
	s.lastQueued = time.Now()
	if s.pending.Since.IsZero() {
		s.pending.Since = s.lastQueued
	}
	s.changed.Raise()
}
