package dump

import (
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// names tells which Service a kernel object belongs to. It is empty if the cluster cannot be read.
type names struct {
	*view
	selected []*service // the Services that the filter selects, sorted by name

	winners map[ipvs.Key]claim
	// withRanges has the winners with port ranges. byTargetPort has those whose port is translated before IPVS sees it,
	// under the key that IPVS then sees.
	withRanges   map[netip.Addr][]claim
	byTargetPort map[ipvs.Key][]claim
	// byAddr and byEntry name one Service for an address or an ipset entry. Among several, they prefer a selected
	// Service.
	byAddr  map[netip.Addr]*service
	byEntry map[namedEntry]*service // only entries that do not spell out a virtual server
}

// service is a Service and its plan.
type service struct {
	*cluster.Service
	view     *proxier.ServiceView
	reals    map[realKey]*proxier.RealView // view.Reals, by key
	plan     *plan.Plan                    // view.Plan
	pools    map[ipvs.Key][]plan.PoolUse   // plan.PoolsByFrontend()
	selected bool
}

type realKey struct {
	key  ipvs.Key
	addr netip.AddrPort
}

type claim struct {
	plan.Claim
	service *service
}

type namedEntry struct {
	set   string
	entry ipset.Entry
}

// readNames indexes the running proxy's view of the cluster. Without that view, it plans the listed Services in this process
// and indexes the result.
func (c *command) readNames() (*names, error) {
	n := &names{
		view: c.proxyView, winners: map[ipvs.Key]claim{}, withRanges: map[netip.Addr][]claim{}, byTargetPort: map[ipvs.Key][]claim{},
		byAddr: map[netip.Addr]*service{}, byEntry: map[namedEntry]*service{},
	}
	if n.view == nil {
		var err error
		if n.view, err = c.dryView(); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(n.services, func(a, b *proxier.ServiceView) int { return a.Object.Name.Compare(b.Object.Name) })
	for _, view := range n.services {
		s := &service{Service: view.Object, view: view, plan: &view.Plan, pools: view.Plan.PoolsByFrontend()}
		if len(view.Reals) > 0 {
			s.reals = make(map[realKey]*proxier.RealView, len(view.Reals))
		}
		for i, r := range view.Reals {
			s.reals[realKey{r.Key, r.Addr}] = &view.Reals[i]
		}
		s.selected = c.filter.selects(s)
		if s.selected {
			n.selected = append(n.selected, s)
		}
		n.add(s)
	}
	return n, nil
}

func (f filter) selects(s *service) bool {
	return f.admitsName(s.Name) && (f.pod == "" || hasPod(s.view, f.pod)) &&
		(!f.addr.IsValid() || slices.ContainsFunc(s.plan.Frontends, func(frontend plan.Frontend) bool {
			return f.admitsFrontend(&frontend) || slices.ContainsFunc(frontend.Endpoints, func(e plan.Endpoint) bool { return f.admitsAddr(e.Addr) })
		}))
}

// endpointAt returns the endpoint behind a real server of the claimed virtual server, or of one of its pools. For an endpoint
// that has left its EndpointSlices, only Pod may be set. For an unknown real server, the result is zero.
func (c claim) endpointAt(addr netip.AddrPort) cluster.Endpoint {
	if c.Frontend == nil {
		return cluster.Endpoint{}
	}
	for _, server := range append([]plan.PoolUse{{Frontend: c.Frontend}}, c.service.pools[c.Frontend.Key]...) {
		realServer := server.RealServerFor(addr)
		if endpoint := server.EndpointOf(realServer); endpoint != nil {
			return *endpoint.Origin
		}
		if view := c.service.reals[realKey{server.Key, realServer}]; view != nil {
			return cluster.Endpoint{Pod: view.Pod}
		}
	}
	return cluster.Endpoint{}
}

func (n *names) add(s *service) {
	if s.plan.TooLarge != "" {
		// The proxy keeps what it had programmed for a Service that is too large, so the Service still owns its addresses.
		for _, addr := range slices.Concat(s.ClusterIPs, s.ExternalIPs) {
			prefer(n.byAddr, addr, s)
		}
		for _, ingress := range s.Ingress {
			prefer(n.byAddr, ingress.Addr, s)
		}
	}
	entries := proxier.HealthCheckEntries(s.plan)
	for frontend := range s.plan.VirtualServers {
		if _, lost := s.view.LostTo[frontend.Key]; !lost {
			n.winners[frontend.Key] = claim{plan.Claim{Service: s.Service, Frontend: frontend}, s}
			n.indexPorts(n.winners[frontend.Key])
		}
		if frontend.Pool != nil {
			continue
		}
		if frontend.Placement == plan.Bound {
			prefer(n.byAddr, frontend.Key.Addr.Addr(), s)
		}
		if frontend.Kind == plan.NodePort || frontend.Kind == plan.ClusterIP { // a ClusterIP has the hairpin entries
			entries = append(entries, proxier.SetEntries(frontend)...)
		}
	}
	for _, m := range entries {
		prefer(n.byEntry, namedEntry{m.Set.Set().Name, m.Entry}, s)
	}
}

func prefer[K comparable](owners map[K]*service, key K, s *service) {
	if other := owners[key]; other == nil || s.selected && !other.selected {
		owners[key] = s
	}
}

// object is what a filter looks at of a kernel object: its address and its Service.
type object struct {
	addr  netip.AddrPort
	owner *service // nil if there is none
}

// ofKey describes a virtual server. If no Service wants the virtual server, its owner is the Service that has its
// address, if any.
func (n *names) ofKey(key ipvs.Key) object {
	if claims := n.claimsAt(key); len(claims) > 0 {
		return object{key.Addr, claims[0].service}
	}
	return object{key.Addr, n.byAddr[key.Addr.Addr()]}
}

func (n *names) ofAddr(addr netip.Addr) object {
	return object{netip.AddrPortFrom(addr, 0), n.byAddr[addr]}
}

func (n *names) ofEntry(set ipset.Set, entry ipset.Entry) object {
	o := n.ofKey(ipvs.Key{Addr: netip.AddrPortFrom(entry.Addr, entry.Port), Protocol: ipvs.Protocol(entry.Protocol)})
	if owner := n.byEntry[namedEntry{set.Name, entry}]; owner != nil {
		o.owner = owner
	}
	return o
}

// admits reports whether to show an object. A selected Service's objects are always shown. If the filter has no
// namespace, so is any object with the filter's address.
func (f filter) admits(o object) bool {
	return o.owner != nil && o.owner.selected || f.namespace == "" && f.admitsAddr(o.addr)
}
