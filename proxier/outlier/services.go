package outlier

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// service is the detector's state for a Service that has, or lately had, a suspect: an endpoint that leaves connections
// unanswered.
type service struct {
	name      cluster.Name
	uid       string
	slices    []*cluster.Slice
	ranges    []cluster.PortRange
	endpoints map[netip.Addr]endpoint
	// ready counts the ready endpoints, by familyIndex.
	ready   [2]int
	records map[netip.Addr]*record
	// lastAnswered is the endpoint that last answered a probe as a suspect's sibling.
	lastAnswered netip.Addr
	// changed is set if the ejections have changed since the last report. suspectsChanged is the same for the suspects
	// that are not ejected.
	changed, suspectsChanged bool
}

type endpoint struct {
	*cluster.Endpoint
	ports []cluster.SlicePort
}

// tcpPort returns the TCP port on which to probe the endpoint, given the port with unanswered connections. It prefers
// that same port, then a TCP port with the same number, then any TCP port. A port of a TCP range comes last, since nothing
// may listen there. It returns 0 if the endpoint has no TCP port.
func (e endpoint) tcpPort(suspected cluster.SlicePort) (port uint16) {
	for _, have := range e.ports {
		switch {
		case have.Protocol != ipvs.TCP:
		case have.Name == suspected.Name && suspected.Protocol == ipvs.TCP:
			return have.Port
		case port == 0, have.Port == suspected.Port:
			port = have.Port
		}
	}
	if port == 0 && suspected.Name == plan.RangesPortName && suspected.Protocol == ipvs.TCP {
		return suspected.Port
	}
	return port
}

// ownersFreshFor is how long findOwners caches which Services have an endpoint's port.
const ownersFreshFor = 10 * time.Second

// serviceTable holds the records, one for each present or recent suspect of each Service. It reads the store only for
// endpoints that have left connections unanswered, or whose node is silent.
type serviceTable struct {
	store       *cluster.Store
	allServices bool

	byName      map[cluster.Name]*service
	records     int
	ofNamespace map[string]int // the number of records in each namespace

	owners     map[ipvs.Key][]cluster.Name
	ownersIn   map[string]int // the number of names in owners, by namespace
	ownersFrom time.Time
}

func newServiceTable(options Options) *serviceTable {
	return &serviceTable{store: options.Store, allServices: options.AllServices, byName: map[cluster.Name]*service{}, ofNamespace: map[string]int{}}
}

// update adds, updates and deletes records to match the store and the kernel's list of unanswered endpoints. It returns all
// records. It adds none beyond maxRecords, or beyond maxRecordsOfNamespace in one namespace.
func (t *serviceTable) update(now time.Time, unanswered []Unanswered) (records []*record) {
	for _, s := range t.byName {
		t.refresh(s)
	}
	t.findOwners(now, unanswered)
	for _, u := range unanswered {
		for _, name := range t.owners[u.Endpoint] {
			t.suspect(name, u, now)
		}
	}
	for _, s := range t.byName {
		for addr, r := range s.records {
			if r.forgettable(now) {
				t.forget(s, addr)
			} else {
				records = append(records, r)
			}
		}
	}
	return records
}

// refresh reads the Service's endpoints from the store again. It deletes the record of an endpoint that has left the
// Service, or now has another pod or node. It deletes all records if the Service is gone, was re-created or no longer has
// outlier detection.
func (t *serviceTable) refresh(s *service) {
	object, endpointSlices := t.store.Service(s.name)
	var uid string
	if t.detectsOutliers(object) {
		uid = object.UID
		s.ranges = object.Balancing.PortRanges
	} else {
		endpointSlices = nil
	}
	if uid == s.uid && slices.Equal(endpointSlices, s.slices) {
		return
	}
	s.endpoints = map[netip.Addr]endpoint{}
	for _, slice := range endpointSlices {
		for i := range slice.Endpoints {
			e := &slice.Endpoints[i]
			have := s.endpoints[slice.Endpoints[i].Addr]
			if have.Endpoint == nil {
				s.endpoints[e.Addr] = endpoint{e, slice.Ports}
			} else if !slices.Equal(have.ports, slice.Ports) && len(have.ports) < maxPortsOfEndpoint {
				s.endpoints[e.Addr] = endpoint{have.Endpoint, slices.Concat(have.ports, slice.Ports)}
			}
		}
	}
	s.ready = [2]int{}
	for addr, e := range s.endpoints {
		if e.Ready {
			s.ready[familyIndex(addr)]++
		}
	}
	for addr, r := range s.records {
		if now, stays := s.endpoints[addr]; stays && uid == s.uid && now.Pod == r.endpoint.Pod && now.Node == r.endpoint.Node {
			r.endpoint = now
		} else {
			t.forget(s, addr)
		}
	}
	s.uid = uid
	s.slices = endpointSlices
}

// findOwners fills in owners, the Services of each unanswered port, up to maxPortsOfNamespace entries for one namespace. It
// searches all slices for the ports that are not cached. A permanent index would be faster, but would cost memory on every
// healthy node.
func (t *serviceTable) findOwners(now time.Time, unanswered []Unanswered) {
	if now.Sub(t.ownersFrom) > ownersFreshFor || len(t.owners) > maxRecords {
		t.owners = map[ipvs.Key][]cluster.Name{}
		t.ownersIn = map[string]int{}
		t.ownersFrom = now
	}
	sought := map[netip.Addr][]ipvs.Key{}
	for _, u := range unanswered {
		if _, known := t.owners[u.Endpoint]; !known {
			sought[u.Endpoint.Addr.Addr()] = append(sought[u.Endpoint.Addr.Addr()], u.Endpoint)
			t.owners[u.Endpoint] = nil
		}
	}
	if len(sought) == 0 {
		return
	}
	for _, slice := range t.store.Slices() {
		for i := range slice.Endpoints {
			if keys := sought[slice.Endpoints[i].Addr]; len(keys) > 0 {
				t.addOwner(slice, keys)
			}
		}
	}
}

// addOwner records a slice's Service as an owner of those keys that are its ports. The keys have the address of one of the slice's endpoints.
func (t *serviceTable) addOwner(slice *cluster.Slice, keys []ipvs.Key) {
	var ranges []cluster.PortRange
	if object, _ := t.store.Service(slice.Owner()); object != nil {
		ranges = object.Balancing.PortRanges
	}
	for _, key := range keys {
		if _, isOwn := findPort(slice.Ports, ranges, key); isOwn && t.ownersIn[slice.Name.Namespace] < maxPortsOfNamespace {
			t.owners[key] = append(t.owners[key], slice.Owner())
			t.ownersIn[slice.Name.Namespace]++
		}
	}
}

// findPort returns the port of an endpoint that a key stands for: one of its slice's ports, or a port of its Service's ranges.
func findPort(ports []cluster.SlicePort, ranges []cluster.PortRange, key ipvs.Key) (cluster.SlicePort, bool) {
	number := key.Addr.Port()
	if i := slices.IndexFunc(ports, func(port cluster.SlicePort) bool { return port.Port == number && port.Protocol == key.Protocol }); i >= 0 {
		return ports[i], true
	}
	inRange := slices.ContainsFunc(ranges, func(r cluster.PortRange) bool { return r.Contains(key.Protocol, number) })
	return cluster.SlicePort{Name: plan.RangesPortName, Port: number, Protocol: key.Protocol}, inRange
}

func (t *serviceTable) suspect(name cluster.Name, u Unanswered, now time.Time) {
	s := t.serviceOf(name)
	if s == nil {
		return
	}
	addr := u.Endpoint.Addr.Addr()
	port, isOwn := findPort(s.endpoints[addr].ports, s.ranges, u.Endpoint)
	if !isOwn {
		return
	}
	if r := t.recordOf(name, addr); r != nil {
		r.suspect(suspicion{port: port, since: now.Add(-u.For), seen: now, connections: u.Connections})
	}
}

func (t *serviceTable) hasRoom(namespace string) bool {
	return t.records < maxRecords && t.ofNamespace[namespace] < maxRecordsOfNamespace
}

// serviceOf returns a Service's state, which it adds if need be. It returns nil if there is no room for another record.
func (t *serviceTable) serviceOf(name cluster.Name) *service {
	if t.byName[name] == nil && t.hasRoom(name.Namespace) {
		t.byName[name] = &service{name: name, records: map[netip.Addr]*record{}}
		t.refresh(t.byName[name])
	}
	return t.byName[name]
}

// recordOf returns an endpoint's record, which it adds if need be. It returns nil if there is no room, if the Service has
// no such endpoint, or if the Service has no outlier detection.
func (t *serviceTable) recordOf(name cluster.Name, addr netip.Addr) *record {
	s := t.serviceOf(name)
	if s == nil {
		return nil
	}
	if e, found := s.endpoints[addr]; found && s.records[addr] == nil && t.hasRoom(name.Namespace) {
		s.records[addr] = &record{service: s, endpoint: e}
		t.records++
		t.ofNamespace[name.Namespace]++
	}
	return s.records[addr]
}

// serviceEndpoint names an endpoint of one Service. tcpPort is 0 if it has no TCP port.
type serviceEndpoint struct {
	service cluster.Name
	addr    netip.Addr
	tcpPort uint16
}

// endpointsOn searches all slices for a node's ready or serving endpoints, in the Services that have outlier detection. It
// returns them in random order, and no more than there can be records.
func (t *serviceTable) endpointsOn(node string) []serviceEndpoint {
	found := map[serviceEndpoint]bool{}
	ofNamespace := map[string]int{}
	for _, slice := range t.store.Slices() {
		for i := range slice.Endpoints {
			e := &slice.Endpoints[i]
			if e.Node != node || !e.Ready && !e.Serving || len(found) >= maxRecords || ofNamespace[slice.Name.Namespace] >= maxRecordsOfNamespace {
				continue
			}
			if object, _ := t.store.Service(slice.Owner()); t.detectsOutliers(object) {
				found[serviceEndpoint{slice.Owner(), e.Addr, endpoint{e, slice.Ports}.tcpPort(cluster.SlicePort{})}] = true
				ofNamespace[slice.Name.Namespace]++
			}
		}
	}
	return slices.Collect(maps.Keys(found))
}

// detectsOutliers reports whether a Service, which may be nil, has outlier detection.
func (t *serviceTable) detectsOutliers(object *cluster.Service) bool {
	return object != nil && object.Skip == 0 && object.Balancing.DetectsOutliers(t.allServices)
}

func (t *serviceTable) forget(s *service, addr netip.Addr) {
	s.changed = s.changed || s.records[addr].isEjected()
	s.records[addr].explain(0)
	delete(s.records, addr)
	t.records--
	t.ofNamespace[s.name.Namespace]--
	if t.ofNamespace[s.name.Namespace] == 0 {
		delete(t.ofNamespace, s.name.Namespace)
	}
}

// takeChanges returns the ejections and the suspects of each Service in which they have changed since the last call. It
// also forgets the Services that have no records left.
func (t *serviceTable) takeChanges() (map[cluster.Name]plan.Ejections, map[cluster.Name]plan.Suspects) {
	ejections := map[cluster.Name]plan.Ejections{}
	suspects := map[cluster.Name]plan.Suspects{}
	for name, s := range t.byName {
		if len(s.records) == 0 {
			delete(t.byName, name)
		}
		if s.changed {
			s.changed = false
			ejections[name] = s.ejections()
		}
		if s.suspectsChanged {
			s.suspectsChanged = false
			suspects[name] = s.suspects()
		}
	}
	return ejections, suspects
}

func (s *service) ejections() plan.Ejections {
	all := plan.Ejections{}
	for addr, r := range s.records {
		if r.isEjected() {
			all[addr] = r.ejection.Ejection
		}
	}
	return all
}

func (s *service) suspects() plan.Suspects {
	all := plan.Suspects{}
	for addr, r := range s.records {
		if r.notEjected != 0 {
			all[addr] = r.notEjected
		}
	}
	return all
}
