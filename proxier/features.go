package proxier

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// features asks every feature the same question, and merges the answers.
type features []feature.Feature

func (all features) describe(name cluster.Name) (observed feature.Observed) {
	for _, f := range all {
		f.Describe(name, &observed)
	}
	return observed
}

// elementsOf lists all nftables elements that a frontend needs: those of the core rules, and those of the features.
func (all features) elementsOf(frontend *plan.Frontend) []netfilter.Element {
	elements := coreElements(frontend)
	for _, f := range all {
		elements = f.AppendElements(elements, frontend)
	}
	return elements
}

func (all features) keep(element netfilter.Element, now time.Time) bool {
	return slices.ContainsFunc(all, func(f feature.Feature) bool { return f.Keeps(element, now) })
}

func (all features) rules() []netfilter.Extension {
	extensions := make([]netfilter.Extension, 0, len(all))
	for _, f := range all {
		if rules := f.Rules(); rules != nil {
			extensions = append(extensions, rules)
		}
	}
	return extensions
}

// featureLoop implements feature.Loop.
type featureLoop struct{ p *Proxier }

func (l featureLoop) Post(ctx context.Context, do func()) {
	worker{loop: l.p.inbox}.post(ctx, func(*Proxier) { do() })
}

func (l featureLoop) Report() metrics.Reporter { return l.p.report.Reporter }
func (l featureLoop) Node() *plan.Node         { return l.p.services.node }

func (l featureLoop) Frontend(key ipvs.Key) *plan.Frontend {
	if server := l.p.servers.byKey[key]; server != nil {
		return server.want
	}
	return nil
}

func (l featureLoop) HasRealServers(key ipvs.Key) bool {
	server := l.p.servers.byKey[key]
	return server != nil && (len(server.reals) > 0 || server.state.unknown())
}

func (l featureLoop) Owner(key ipvs.Key) cluster.Name {
	if server := l.p.servers.byKey[key]; server != nil && server.owner != nil {
		return server.owner.Name
	}
	return cluster.Name{}
}

func (l featureLoop) OwnersOfAddresses(addrs []netip.Addr) map[netip.Addr]cluster.Name {
	if len(addrs) == 0 {
		return nil
	}
	asked := sets.New(addrs...)
	claims := func(yield func(plan.Claim) bool) {
		for key, server := range l.p.servers.byKey {
			if server.owner != nil && asked.Has(key.Addr.Addr()) && !yield(plan.Claim{Service: server.owner, Frontend: server.want}) {
				return
			}
		}
	}
	owners := map[netip.Addr]cluster.Name{}
	for addr, claim := range plan.OwnersOfAddresses(claims) {
		owners[addr] = claim.Service.Name
	}
	return owners
}

func (l featureLoop) Replan(services []cluster.Name) {
	l.p.sync(func(r *round) {
		for _, name := range services {
			l.p.services.replan(r, name, cluster.Change{})
		}
	})
}

func (l featureLoop) CountElement(element netfilter.Element, change int32) {
	l.p.shared.elements.count(element, change)
}

func (l featureLoop) Element(element netfilter.Element) feature.ElementState {
	known := l.p.shared.elements.records[element]
	return feature.ElementState{Wanted: known.users > 0, Present: known.state == present, Absent: known.state == absent}
}

func (l featureLoop) SetOtherProxyForwards(forwards bool) { l.p.flows.setOtherProxyForwards(forwards) }
