package proxier

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// ServiceView is what a Proxier knows of one Service at one moment: the inputs of its plan, the plan, and what
// became of the plan. ViewServices takes views from the running loop, and PlanOnly makes them without a loop.
//
// A view shares memory with the Proxier, but only memory that is never modified. So any goroutine may read
// a view, and none may modify what it points to.
type ServiceView struct {
	// Object, Slices and Ejections (the endpoints that outlier detection has ejected) are the inputs of Plan. For a Service that
	// is too large, Object and Slices are its last good version, and Plan.TooLarge names the limit.
	Object    *cluster.Service
	Slices    []*cluster.Slice
	Ejections plan.Ejections
	Plan      plan.Plan

	// LostTo names the winner of each frontend in Plan that another Service has won. The Service has won all the rest.
	LostTo map[ipvs.Key]cluster.Name
	// Rivals are the other Services that want one of this Service's virtual servers, in the order of their names.
	Rivals []cluster.Name

	// The fields below are empty in a view from PlanOnly.

	// Reals lists the Service's real servers that warm up or drain.
	Reals       []RealView
	EjectedAt   map[netip.Addr]time.Time
	Suspects    plan.Suspects
	FailedWrite *FailedWrite
}

// RealView tells since when a real server warms up or drains.
type RealView struct {
	Key     ipvs.Key
	Addr    netip.AddrPort
	Pod     string // the endpoint's last known pod; set only for a drain
	Warming bool
	// Until is zero for a drain without a deadline.
	Since, Until time.Time
}

// FailedWrite is the latest write for a Service that the kernel refused.
type FailedWrite struct {
	At    time.Time
	Error string
	// Pending is set while some part of the Service waits for a retry.
	Pending bool
}

// ErrNoView reports that the loop has not begun, or is in a long sync.
var ErrNoView = errors.New("the proxy has not synced yet, or is busy with a sync")

// viewPatience is how long a view may wait for the loop.
const viewPatience = 5 * time.Second

func view[T any](ctx context.Context, p *Proxier, take func(*Proxier) T) (answer T, err error) {
	if !p.status.looping.Load() {
		return answer, ErrNoView
	}
	ctx, cancel := context.WithTimeout(ctx, viewPatience)
	defer cancel()
	if taken := ask(ctx, worker{loop: p.inbox}, func(p *Proxier) *T { return new(take(p)) }); taken != nil {
		return *taken, nil
	}
	return answer, ErrNoView
}

// ViewNode returns this node as the plans see it.
func (p *Proxier) ViewNode(ctx context.Context) (plan.Node, error) {
	return view(ctx, p, func(p *Proxier) plan.Node { return *p.services.node })
}

// ViewServices returns a view of each named Service that the loop has planned. The loop does nothing else
// meanwhile, so ask for a few Services at a time.
func (p *Proxier) ViewServices(ctx context.Context, names []cluster.Name) ([]ServiceView, error) {
	return view(ctx, p, func(p *Proxier) (all []ServiceView) {
		for _, name := range names {
			if s := p.services.byName[name]; s != nil {
				all = append(all, p.services.view(s))
			}
		}
		return all
	})
}

// ViewEjections returns the ejections of every Service that has any.
func (p *Proxier) ViewEjections(ctx context.Context) (map[cluster.Name]plan.Ejections, error) {
	return view(ctx, p, (*Proxier).allEjections)
}

func (p *Proxier) allEjections() map[cluster.Name]plan.Ejections {
	all := map[cluster.Name]plan.Ejections{}
	for name := range p.services.byName {
		if ejections := p.features.describe(name).Ejections; len(ejections) > 0 {
			all[name] = ejections
		}
	}
	return all
}

func (t *serviceTable) view(s *service) ServiceView {
	observed := t.shared.features.describe(s.object.Name)
	v := ServiceView{
		Object: s.object, Slices: s.slices, Plan: s.plan,
		Ejections: observed.Ejections, EjectedAt: observed.EjectedAt, Suspects: observed.Suspects,
	}
	if s.failedWrite != nil {
		v.FailedWrite = new(*s.failedWrite)
	}
	for frontend := range s.plan.VirtualServers {
		server := t.servers.byKey[frontend.Key]
		for _, claim := range server.claims {
			if claim.Frontend != frontend {
				v.Rivals = append(v.Rivals, claim.Service.Name)
			}
		}
		if winner := server.claims[0]; winner.Frontend != frontend {
			if v.LostTo == nil {
				v.LostTo = map[ipvs.Key]cluster.Name{}
			}
			v.LostTo[frontend.Key] = winner.Service.Name
		}
		if server.want != frontend {
			continue
		}
		v.Reals = server.viewReals(v.Reals)
		if v.FailedWrite != nil && !v.FailedWrite.Pending {
			v.FailedWrite.Pending = server.state.retrying || t.shared.lacks(frontend) != nil
		}
	}
	slices.SortFunc(v.Rivals, cluster.Name.Compare)
	v.Rivals = slices.Compact(v.Rivals)
	return v
}

func (s *virtualServer) viewReals(all []RealView) []RealView {
	for i := range s.reals {
		switch have := &s.reals[i]; have.phase {
		case warming:
			all = append(all, RealView{Key: s.key, Addr: have.addr, Warming: true, Since: have.warmUp.began, Until: have.warmUp.began.Add(s.want.Ramp.Period)})
		case draining:
			all = append(all, RealView{Key: s.key, Addr: have.addr, Pod: have.drain.pod, Since: have.drain.began, Until: have.drain.deadline})
		case adopted, active:
		}
	}
	return all
}

// noteFailures stores each failed write of a sync with its Service, for that Service's view.
func (t *serviceTable) noteFailures(r *round) {
	note := func(object *cluster.Service, err error) {
		if s := t.byName[object.Name]; s != nil {
			s.failedWrite = &FailedWrite{At: r.Now, Error: err.Error()}
		}
	}
	if slices.ContainsFunc(r.failures, func(f failure) bool { return f.service == nil }) {
		for _, server := range r.wanted {
			if err := t.shared.lacks(server.want); err != nil && !errors.Is(err, errHeldBack) {
				note(server.owner, err)
			}
		}
	}
	for _, f := range r.failures {
		if f.service != nil {
			note(f.service, f.cause)
		}
	}
}
