package cluster

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// Store is the cluster as last seen. Sources write to it, and one consumer
// takes the changes. It is safe for concurrent use.
type Store struct {
	changed wait.Signal

	mu       sync.Mutex
	services map[Name]*Service
	slices   map[Name]*Slice
	byOwner  map[Name][]*Slice // sorted by name; replaced, never edited
	external int               // how many Services have an external address
	detects  int               // how many ask for outlier detection
	node     *Node
	peers    Peers
	pending  Changes

	takenServiceEvents, takenSliceEvents int
	lastQueued                           time.Time
}

// Changes is what has happened since the consumer last asked.
type Changes struct {
	// Services has an entry for each Service that changed, or whose slices did.
	Services map[Name]Change
	// Nodes is set if this node or its peers changed.
	Nodes bool
	// Since is when the first of the changes arrived; zero if there are none.
	Since time.Time
	// ServiceEvents and SliceEvents count the updates that were merged.
	ServiceEvents, SliceEvents int
}

// Change keeps what merging several updates of one Service would lose.
type Change struct {
	// Terminated lists, in order, the endpoints that were terminating in a version
	// of a slice that has been replaced. The consumer may never have seen that
	// version, even if it took the change that announced it.
	Terminated []netip.Addr
	// Triggered has the trigger time of each merged slice update that gave one.
	Triggered []Trigger
}

// Trigger is when the control plane saw the cause of a slice's update.
type Trigger struct {
	At   time.Time
	IPv6 bool
}

// Stats counts a store's updates.
type Stats struct {
	// ServiceEvents and SliceEvents count every update, the pending ones too.
	ServiceEvents, SliceEvents int
	// PendingServiceEvents and PendingSliceEvents count those not yet taken.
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
	}
}

// Changed receives a value whenever there may be something new to take.
func (s *Store) Changed() <-chan struct{} { return s.changed }

// Take returns the pending changes and forgets them.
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

// WaitingSince returns when the oldest change not yet taken arrived, or the zero time.
func (s *Store) WaitingSince() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pending.Since
}

// Service returns a Service, or nil, and the slices that name it.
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

// Peers returns the other nodes' addresses.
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
	s.pending.ServiceEvents++
	s.mark(name, s.pending.Services[name])
}

// count notes that a Service, unless it is nil, has come, with 1, or gone, with -1.
func (s *Store) count(service *Service, change int) {
	if service != nil && service.HasExternalAddr() {
		s.external += change
	}
	if service != nil && service.Balancing.DetectsOutliers(false) {
		s.detects += change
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

// SetPeers replaces the other nodes' addresses. The caller gives up the map.
func (s *Store) SetPeers(peers Peers) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.peers = peers
	s.pending.Nodes = true
	s.signal()
}

// ReplaceServices makes these the only Services, in one step.
func (s *Store) ReplaceServices(all map[Name]*Service) {
	s.mu.Lock()
	defer s.mu.Unlock()
	replace(s.services, all, s.setService, s.deleteService)
}

// ReplaceSlices makes these the only slices, in one step, so that an endpoint
// that moved between two of them is never seen as gone.
func (s *Store) ReplaceSlices(all map[Name]*Slice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	replace(s.slices, all, s.setSlice, s.deleteSlice)
}

// ReplaceAll makes these the only Services and slices, in one step.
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

// HasExternalAddr reports whether any Service has an address that could be another node's.
func (s *Store) HasExternalAddr() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.external > 0
}

// AsksForOutlierDetection reports whether any Service's annotation does.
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

// detach takes a slice out of the store and marks its Service.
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
