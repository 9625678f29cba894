package dump

import (
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file fills the documents of package output, for -o json.

func (p past) toJSON() output.Past {
	return output.Past{Reason: p.reason, Since: p.since.UTC(), Until: p.until.UTC()}
}

// toJSON names the Service and port that want a virtual server. It returns nil for the zero claim, which means that no
// Service does.
func (c claim) toJSON() *output.Service {
	if c.Service == nil {
		return nil
	}
	return &output.Service{Namespace: c.Service.Name.Namespace, Name: c.Service.Name.Name, PortName: c.portName()}
}

func failedWriteOf(failed *proxier.FailedWrite) output.FailedWrite {
	return output.FailedWrite{Time: failed.At.UTC(), Error: failed.Error, Pending: failed.Pending}
}

func (c *command) writeJSON(out io.Writer, n *names, servers []virtualServer) (err error) {
	doc := output.Table{Node: c.config.NodeName, View: c.freshness(), VirtualServers: make([]output.VirtualServer, len(servers))}
	if n.node != nil {
		doc.Node = n.node.Name
	}
	if c.noProxyView != nil {
		doc.ViewMissing = c.noProxyView.Error()
	}
	if c.noCluster != nil {
		doc.NamesMissing = c.noCluster.Error()
	}
	for i := range servers {
		doc.VirtualServers[i] = servers[i].toJSON()
	}
	bound, err := c.kernel.Bound()
	if err != nil {
		return err
	}
	doc.Addresses = slices.DeleteFunc(append([]netip.Addr{}, bound...), func(addr netip.Addr) bool { return !c.filter.admits(n.ofAddr(addr)) })
	if doc.Sets, err = c.readSets(n); err != nil {
		return err
	}
	return writeDocument(out, doc)
}

// writeDocument prints one JSON document, indented.
func writeDocument[Document output.Table | output.Explanation | output.Status | output.Rejections](out io.Writer, doc Document) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(doc)
	for line := range strings.Lines(text.String()) {
		writeLine(out, strings.TrimSuffix(line, "\n")) // JSON leaves some of a terminal's controls as they are
	}
	return err
}

func (s *virtualServer) toJSON() output.VirtualServer {
	v := output.VirtualServer{
		Address:        s.Key.Addr.Addr(),
		Port:           s.Key.Addr.Port(),
		Fwmark:         s.Key.Fwmark,
		Kind:           s.kind,
		Scheduler:      s.Settings.Scheduler,
		SchedulerFlags: ipvs.SchedulerFlagNames(plan.WithoutPoolFlag(s.Key, s.Settings)),
		Pool:           s.claim.poolToJSON(),
		Traffic:        trafficOf(s.Stats),
		RealServers:    make([]output.RealServer, len(s.reals)),
	}
	if s.Key.Fwmark == 0 {
		v.Protocol = s.Key.Protocol.String()
	}
	if s.Settings.Flags&ipvs.Persistent != 0 {
		v.AffinitySeconds = s.Settings.Timeout
	}
	if service := s.claim.service; service != nil {
		v.Service = s.claim.toJSON()
		v.Service.LastFailedWrite = service.failedWrite()
	}
	for i, r := range s.reals {
		v.RealServers[i] = output.RealServer{
			Address: r.Addr.Addr(), Port: r.Addr.Port(), Pod: r.endpoint.Pod, Node: r.endpoint.Node,
			State: string(r.state), Weight: r.Weight, Active: r.Active, Inactive: r.Inactive, Past: r.past.toJSON(), Traffic: trafficOf(r.Stats),
		}
	}
	if frontend := s.claim.Frontend; frontend != nil {
		v.PortRanges = explain.Ranges(frontend.Ranges)
		if frontend.Choice != nil {
			for _, share := range frontend.Choice.Shares {
				v.Pools = append(v.Pools, share.Pool.Fwmark)
			}
		}
		fraction := s.claim.fraction()
		total := frontend.Endpoints.TotalWeight()
		for i, r := range s.reals {
			var share float64
			if endpoint := frontend.Endpoints.Find(r.Addr); endpoint != nil && endpoint.Weight > 0 {
				share = fraction * float64(endpoint.Weight) / float64(total)
			}
			v.RealServers[i].AskedShare = &share
		}
	}
	for _, e := range s.ejected() {
		v.Ejected = append(v.Ejected, output.Ejected{
			Address: e.Addr.Addr(), Port: e.Addr.Port(), Pod: e.Origin.Pod, Node: e.Origin.Node, Past: s.claim.service.pastOf(s.claim.Frontend, e.Addr).toJSON(),
		})
	}
	return v
}

func trafficOf(s ipvs.Stats) output.Traffic {
	return output.Traffic{
		Counters: output.Figures{Connections: s.Connections, PacketsIn: s.PacketsIn, PacketsOut: s.PacketsOut, BytesIn: s.BytesIn, BytesOut: s.BytesOut},
		Rates: output.Figures{
			Connections: s.ConnectionRate, PacketsIn: s.PacketRateIn, PacketsOut: s.PacketRateOut, BytesIn: s.ByteRateIn, BytesOut: s.ByteRateOut,
		},
	}
}

// readSets returns the ipsets and the sets of our nftables table, as far as they have entries that the filter admits.
func (c *command) readSets(n *names) ([]output.Set, error) {
	sets := []output.Set{}
	add := func(name, typ, entry string) {
		if len(sets) == 0 || sets[len(sets)-1].Name != name {
			sets = append(sets, output.Set{Name: name, Type: typ})
		}
		last := &sets[len(sets)-1]
		last.Entries = append(last.Entries, entry)
	}
	for _, id := range kubeproxy.Sets(true) {
		set := id.Set()
		entries, err := c.kernel.Entries(set)
		if err != nil && !errors.Is(err, ipset.ErrWrongType) {
			return nil, err
		}
		for _, entry := range entries {
			if c.filter.admits(n.ofEntry(set, entry)) {
				add(set.Name, set.Type.String(), entry.String())
			}
		}
	}

	elements, err := c.kernel.Elements(c.kernel.HasIPv6())
	slices.SortFunc(elements, func(a, b netfilter.Element) int { return int(a.Set) - int(b.Set) })
	for _, element := range elements {
		if c.filter.admits(n.ofKey(element.Key)) {
			name, entry, _ := strings.Cut(element.String(), " ")
			add(name, "nftables", entry)
		}
	}
	for _, set := range sets {
		slices.Sort(set.Entries)
	}
	return sets, err
}
