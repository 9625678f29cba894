package dump

import (
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// packedView is a ServiceView in a form that suits gob. Frontends (the addresses and ports of a Service) share lists of
// endpoints, and each endpoint's Origin points into an EndpointSlice. gob would send a full copy for every pointer, so
// indexes replace the pointers.
type packedView struct {
	// View has frontends without Endpoints and SteeredEndpoints.
	View proxier.ServiceView
	// Lists holds each distinct list of endpoints once.
	Lists []packedEndpoints
	// ListOf has two indexes into Lists for each frontend: for Endpoints and for SteeredEndpoints. -1 means none.
	ListOf []int
	// Balancing is the Service's Balancing as JSON, if that has a pointer: gob turns a pointer to zero into nil.
	Balancing []byte
}

// packedEndpoints is one list of endpoints. gob sends lists of numbers much faster than lists of structs.
type packedEndpoints struct {
	// Templates are endpoints without Addr and Origin. Endpoints in a row that are otherwise equal share one template.
	// An endpoint whose origin is in none of the view's slices is its own template, and keeps both fields.
	Templates []plan.Endpoint
	// These three have an item for each endpoint: an index into Templates, an index into the result of
	// originsOf, and the port.
	TemplateOf, OriginOf []int
	Ports                []uint16
}

// originsOf lists the endpoints of all the view's slices.
func originsOf(v *proxier.ServiceView) []*cluster.Endpoint {
	var origins []*cluster.Endpoint
	for _, slice := range v.Slices {
		origins = slices.Grow(origins, len(slice.Endpoints))
		for i := range slice.Endpoints {
			origins = append(origins, &slice.Endpoints[i])
		}
	}
	return origins
}

// pack prepares a view for sending. It modifies nothing that the view points to.
func pack(v *proxier.ServiceView) *packedView {
	p := &packedView{View: *v}
	if b := &v.Object.Balancing; b.Flags != nil || b.DrainTimeout != nil || b.OutlierDetection != nil {
		p.Balancing, _ = json.Marshal(b) // it has no field that could fail
	}
	origins := originsOf(v)
	originIndex := make(map[*cluster.Endpoint]int, len(origins))
	for i, origin := range origins {
		originIndex[origin] = i
	}
	type listID struct {
		first  *plan.Endpoint
		length int
	}
	listIndex := map[listID]int{}
	indexOf := func(list plan.Endpoints) int {
		if len(list) == 0 {
			return -1
		}
		id := listID{&list[0], len(list)}
		if _, packed := listIndex[id]; !packed {
			listIndex[id] = len(p.Lists)
			p.Lists = append(p.Lists, packEndpoints(list, originIndex))
		}
		return listIndex[id]
	}
	p.View.Plan.Frontends = slices.Clone(v.Plan.Frontends)
	for i := range p.View.Plan.Frontends {
		f := &p.View.Plan.Frontends[i]
		p.ListOf = append(p.ListOf, indexOf(f.Endpoints), indexOf(f.SteeredEndpoints))
		f.Endpoints = nil
		f.SteeredEndpoints = nil
	}
	return p
}

func packEndpoints(list plan.Endpoints, originIndex map[*cluster.Endpoint]int) packedEndpoints {
	p := packedEndpoints{TemplateOf: make([]int, len(list)), OriginOf: make([]int, len(list)), Ports: make([]uint16, len(list))}
	for i, template := range list {
		if index, found := originIndex[template.Origin]; found {
			p.OriginOf[i] = index
			p.Ports[i] = template.Addr.Port()
			template.Origin = nil
			template.Addr = netip.AddrPort{}
		}
		if i == 0 || template != p.Templates[len(p.Templates)-1] {
			p.Templates = append(p.Templates, template)
		}
		p.TemplateOf[i] = len(p.Templates) - 1
	}
	return p
}

func (p *packedEndpoints) unpack(origins []*cluster.Endpoint) plan.Endpoints {
	list := make(plan.Endpoints, len(p.TemplateOf))
	for i := range list {
		e := &list[i]
		*e = p.Templates[p.TemplateOf[i]]
		if e.Origin == nil {
			e.Origin = origins[p.OriginOf[i]]
			e.Addr = netip.AddrPortFrom(e.Origin.Addr, p.Ports[i])
		}
	}
	return list
}

// unpack returns the view that pack was given. Of each frontend's Ramp, only Period crosses the socket.
func (p *packedView) unpack() (*proxier.ServiceView, error) {
	v := &p.View
	origins := originsOf(v)
	lists := make([]plan.Endpoints, len(p.Lists))
	for i := range p.Lists {
		lists[i] = p.Lists[i].unpack(origins)
	}
	listAt := func(index int) plan.Endpoints {
		if index < 0 {
			return nil
		}
		return lists[index]
	}
	for i := range v.Plan.Frontends {
		v.Plan.Frontends[i].Endpoints = listAt(p.ListOf[2*i])
		v.Plan.Frontends[i].SteeredEndpoints = listAt(p.ListOf[2*i+1])
	}
	p.Lists = nil // v points into p, and would keep these lists in memory
	if p.Balancing == nil {
		return v, nil
	}
	return v, json.Unmarshal(p.Balancing, &v.Object.Balancing)
}
