package dump

import (
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// These types are the form of -o json, which docs/debugging.md describes.
// Programs rely on it: fields may be added, and never changed or removed.

type document struct {
	Node           string        `json:"node"`
	NamesMissing   string        `json:"namesMissing,omitempty"`
	ViewMissing    string        `json:"viewMissing,omitempty"`
	VirtualServers []jsonVirtual `json:"virtualServers"`
	Addresses      []netip.Addr  `json:"addresses"`
	Sets           []jsonSet     `json:"sets"`
}

type jsonVirtual struct {
	Protocol        string       `json:"protocol,omitempty"`
	Address         netip.Addr   `json:"address"`
	Port            uint16       `json:"port"`
	Fwmark          uint32       `json:"fwmark,omitempty"`
	Kind            string       `json:"kind"`
	Service         *jsonService `json:"service,omitempty"`
	Scheduler       string       `json:"scheduler"`
	SchedulerFlags  []string     `json:"schedulerFlags"`
	AffinitySeconds uint32       `json:"affinitySeconds"`
	jsonTraffic
	RealServers []jsonReal    `json:"realServers"`
	Ejected     []jsonEjected `json:"ejected,omitempty"`
}

type jsonEjected struct {
	Address netip.Addr `json:"address"`
	Port    uint16     `json:"port"`
	Pod     string     `json:"pod,omitempty"`
	Node    string     `json:"node,omitempty"`
	jsonPast
}

type jsonPast struct {
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	Until  time.Time `json:"until,omitzero"`
}

func (p past) toJSON() jsonPast { return jsonPast{p.reason, p.since.UTC(), p.until.UTC()} }

type jsonFailure struct {
	Time    time.Time `json:"time"`
	Error   string    `json:"error"`
	Pending bool      `json:"pending"`
}

type jsonService struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	PortName  string `json:"portName"`

	LastFailedWrite *jsonFailure `json:"lastFailedWrite,omitempty"`
}

// toJSON names the Service and port that want a virtual server. It returns nil for the zero claim, which means that no
// Service does.
func (c claim) toJSON() *jsonService {
	if c.Service == nil {
		return nil
	}
	return &jsonService{Namespace: c.Service.Name.Namespace, Name: c.Service.Name.Name, PortName: c.Frontend.Port.Name}
}

type jsonReal struct {
	Address  netip.Addr `json:"address"`
	Port     uint16     `json:"port"`
	Pod      string     `json:"pod,omitempty"`
	Node     string     `json:"node,omitempty"`
	State    state      `json:"state"`
	Weight   uint32     `json:"weight"`
	Active   uint32     `json:"active"`
	Inactive uint32     `json:"inactive"`
	jsonPast
	jsonTraffic
}

type jsonTraffic struct {
	Counters jsonFigures `json:"counters"`
	Rates    jsonFigures `json:"rates"`
}

type jsonFigures struct {
	Connections uint64 `json:"connections"`
	PacketsIn   uint64 `json:"packetsIn"`
	PacketsOut  uint64 `json:"packetsOut"`
	BytesIn     uint64 `json:"bytesIn"`
	BytesOut    uint64 `json:"bytesOut"`
}

type jsonSet struct {
	Name    string   `json:"name"`
	Type    string   `json:"type"`
	Entries []string `json:"entries"`
}

func (c *command) writeJSON(out io.Writer, n *names, servers []virtualServer) (err error) {
	doc := document{Node: c.config.NodeName, VirtualServers: make([]jsonVirtual, len(servers))}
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

	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(doc)
	for line := range strings.Lines(text.String()) {
		writeLine(out, strings.TrimSuffix(line, "\n")) // JSON leaves some of a terminal's controls as they are
	}
	return err
}

func (s *virtualServer) toJSON() jsonVirtual {
	v := jsonVirtual{
		Address:        s.Key.Addr.Addr(),
		Port:           s.Key.Addr.Port(),
		Fwmark:         s.Key.Fwmark,
		Kind:           s.kind,
		Scheduler:      s.Settings.Scheduler,
		SchedulerFlags: ipvs.SchedulerFlagNames(s.Settings),
		jsonTraffic:    trafficOf(s.Stats),
		RealServers:    make([]jsonReal, len(s.reals)),
	}
	if s.Key.Fwmark == 0 {
		v.Protocol = s.Key.Protocol.String()
	}
	if s.Settings.Flags&ipvs.Persistent != 0 {
		v.AffinitySeconds = s.Settings.Timeout
	}
	if service := s.claim.service; service != nil {
		v.Service = s.claim.toJSON()
		if failed := service.view.FailedWrite; failed != nil {
			v.Service.LastFailedWrite = &jsonFailure{failed.At.UTC(), failed.Error, failed.Pending}
		}
	}
	for i, r := range s.reals {
		v.RealServers[i] = jsonReal{
			Address: r.Addr.Addr(), Port: r.Addr.Port(), Pod: r.endpoint.Pod, Node: r.endpoint.Node,
			State: r.state, Weight: r.Weight, Active: r.Active, Inactive: r.Inactive, jsonPast: r.past.toJSON(), jsonTraffic: trafficOf(r.Stats),
		}
	}
	for _, e := range s.ejected() {
		v.Ejected = append(v.Ejected, jsonEjected{
			Address: e.Addr.Addr(), Port: e.Addr.Port(), Pod: e.Origin.Pod, Node: e.Origin.Node, jsonPast: s.claim.service.pastOf(s.claim.Frontend, e.Addr).toJSON(),
		})
	}
	return v
}

func trafficOf(s ipvs.Stats) jsonTraffic {
	return jsonTraffic{
		Counters: jsonFigures{s.Connections, s.PacketsIn, s.PacketsOut, s.BytesIn, s.BytesOut},
		Rates:    jsonFigures{s.ConnectionRate, s.PacketRateIn, s.PacketRateOut, s.ByteRateIn, s.ByteRateOut},
	}
}

// readSets returns the ipsets and the sets of our nftables table, as far as they have entries that the filter admits.
func (c *command) readSets(n *names) ([]jsonSet, error) {
	sets := []jsonSet{}
	add := func(name, typ, entry string) {
		if len(sets) == 0 || sets[len(sets)-1].Name != name {
			sets = append(sets, jsonSet{Name: name, Type: typ})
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
