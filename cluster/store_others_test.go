package cluster

import (
	"maps"
	"net/netip"
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

const sharedIP = "203.0.113.1"

func inDefault(name string) Name { return Name{Namespace: "default", Name: name} }

// onAddr returns a Service with one UDP port on an external IP.
func onAddr(name, addr string, port, nodePort uint16, ranges ...PortRange) *Service {
	return &Service{
		Name: inDefault(name), ExternalIPs: []netip.Addr{ip(addr)},
		Ports: []ServicePort{{Port: port, NodePort: nodePort, Protocol: ipvs.UDP}}, Balancing: Balancing{PortRanges: ranges},
	}
}

// storeWithOthers has media with a range, web with the selector service:canary, and old within media's range.
func storeWithOthers() *Store {
	s := NewStore()
	s.SetService(onAddr("old", sharedIP, 30005, 30006))
	s.SetService(onAddr("media", sharedIP, 5060, 0, PortRange{ipvs.UDP, 30000, 30100}))
	s.SetService(&Service{Name: web, Balancing: Balancing{Weights: []WeightRule{{Subject: ServiceName, Pattern: "canary", Share: 1000}}}})
	s.SetSlice(&Slice{Name: inDefault("canary-1"), Service: "canary"})
	s.Take()
	return s
}

func TestAChangeMarksTheServicesThatDependOnIt(t *testing.T) {
	const otherIP = "203.0.113.2"
	set := func(service *Service) func(*Store) { return func(s *Store) { s.SetService(service) } }
	setSlice := func(name Name, service string) func(*Store) {
		return func(s *Store) { s.SetSlice(&Slice{Name: name, Service: service}) }
	}
	for name, tc := range map[string]struct {
		do   func(*Store)
		want []string
	}{
		"a port in the range":              {set(onAddr("new", sharedIP, 30100, 0)), []string{"media", "new"}},
		"a port beside the range":          {set(onAddr("new", sharedIP, 30101, 0)), []string{"new"}},
		"a port on another address":        {set(onAddr("new", otherIP, 30100, 0)), []string{"new"}},
		"a NodePort in the range":          {set(onAddr("new", otherIP, 53, 30000)), []string{"media", "new"}},
		"an overlapping range":             {set(onAddr("new", sharedIP, 53, 0, PortRange{ipvs.UDP, 30100, 30200})), []string{"media", "new"}},
		"a range of another protocol":      {set(onAddr("new", sharedIP, 53, 0, PortRange{ipvs.TCP, 30000, 30200})), []string{"new"}},
		"a port that leaves the range":     {set(onAddr("old", sharedIP, 53, 0)), []string{"media", "old"}},
		"a deleted Service":                {func(s *Store) { s.DeleteService(inDefault("old")) }, []string{"media", "old"}},
		"a new slice of the canary":        {setSlice(inDefault("canary-2"), "canary"), []string{"canary", "web"}},
		"a slice that leaves the canary":   {setSlice(inDefault("canary-1"), "db"), []string{"canary", "db", "web"}},
		"a deleted slice of the canary":    {func(s *Store) { s.DeleteSlice(inDefault("canary-1")) }, []string{"canary", "web"}},
		"a canary of another namespace":    {setSlice(Name{Namespace: "other", Name: "canary-1"}, "canary"), []string{"canary"}},
		"a canary that is no longer named": {func(s *Store) { s.DeleteService(web); s.Take(); s.DeleteSlice(inDefault("canary-1")) }, []string{"canary"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := storeWithOthers()
			tc.do(s)
			var marked []string
			for _, name := range slices.SortedFunc(maps.Keys(s.Take().Services), Name.Compare) {
				marked = append(marked, name.Name)
			}
			check(t, tc.want, marked)
		})
	}
}

func TestOthersHoldsOnlyWhatAPlanNeeds(t *testing.T) {
	s := storeWithOthers()
	s.SetService(onAddr("beside", sharedIP, 53, 30101))
	others := func(name string) Others {
		service, _ := s.Service(inDefault(name))
		return s.Others(service)
	}
	old, _ := s.Service(inDefault("old"))
	_, canary := s.Service(inDefault("canary"))
	check(t, 1, len(canary))
	check(t, Others{Sharing: []*Service{old}, NodePorts: []PortRange{OnePort(ipvs.UDP, 30006)}}, others("media"))
	check(t, Others{Selected: map[string][]*Slice{"canary": canary}}, others("web"))
	check(t, Others{}, others("old"))
}

func TestThePortIndexExistsOnlyWhileAServiceHasARange(t *testing.T) {
	s := NewStore()
	s.SetService(onAddr("media", sharedIP, 5060, 30001))
	check(t, false, s.ports != nil)
	s.SetService(onAddr("media", sharedIP, 5060, 30001, PortRange{ipvs.UDP, 100, 200}))
	check(t, true, s.ports != nil)
	s.SetService(onAddr("media", sharedIP, 5060, 30001))
	check(t, false, s.ports != nil)
}
