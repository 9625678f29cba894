package dump

import (
	"encoding/json"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// packedView is a ServiceView in a form that suits gob. Frontends (the addresses and ports of a Service) share lists of
// endpoints, and each endpoint's Origin points into an EndpointSlice. gob would send a full copy for every pointer, so
// indexes replace the pointers.
type packedView struct {
	// View has no NodeSelector, and none of the lists of endpoints that listsOf names.
	View proxier.ServiceView
	// Lists holds each distinct list of endpoints once.
	Lists []packedEndpoints
	// ListOf has an index into Lists for each result of listsOf. -1 means none.
	ListOf []int
	// Balancing is the Service's Balancing as JSON, if that has a pointer: gob turns a pointer to zero into nil.
	Balancing []byte
	// NodeSelector is the selector as text, if HasNodeSelector is set.
	NodeSelector    string
	HasNodeSelector bool
}

// listsOf returns every field of a plan's frontends and pools that holds a list of endpoints.
func listsOf(p *plan.Plan) (lists []*plan.Endpoints) {
	for f := range p.VirtualServers {
		lists = append(lists, &f.Endpoints, &f.SteeredEndpoints)
		if f.Pool != nil {
			lists = append(lists, &f.Pool.All)
		}
	}
	return lists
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
	if selector := v.Object.Balancing.NodeSelector; selector != nil {
		p.NodeSelector = selector.String()
		p.HasNodeSelector = true
		p.View.Object = new(*v.Object)
		p.View.Object.Balancing.NodeSelector = nil
	}
	if b := &p.View.Object.Balancing; b.Flags != nil || b.DrainTimeout != nil || b.OutlierDetection != nil {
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
	p.View.Plan.Pools = slices.Clone(v.Plan.Pools)
	for i := range p.View.Plan.Pools {
		p.View.Plan.Pools[i].Pool = new(*v.Plan.Pools[i].Pool)
	}
	for _, list := range listsOf(&p.View.Plan) {
		p.ListOf = append(p.ListOf, indexOf(*list))
		*list = nil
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
	for i, list := range listsOf(&v.Plan) {
		if index := p.ListOf[i]; index >= 0 {
			*list = lists[index]
		}
	}
	p.Lists = nil // v points into p, and would keep these lists in memory
	asked := &v.Object.Balancing
	if p.Balancing != nil {
		if err := json.Unmarshal(p.Balancing, asked); err != nil {
			return nil, err
		}
	}
	var err error
	if p.HasNodeSelector {
		asked.NodeSelector, err = labels.Parse(p.NodeSelector)
	}
	return v, err
}
