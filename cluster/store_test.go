package cluster

import (
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

var (
	web = Name{Namespace: "default", Name: "web"}
	ip  = netip.MustParseAddr
)

func check[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{}), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestStoreChanges(t *testing.T) {
	db := Name{Namespace: "default", Name: "db"}
	slice := func(service string, endpoints ...Endpoint) *Slice {
		return &Slice{Name: Name{Namespace: "default", Name: "s"}, Service: service, Endpoints: endpoints}
	}
	terminating := Endpoint{Addr: ip("10.1.0.1"), Terminating: true}

	// Each case starts from the Service web and its empty slice, already taken.
	for name, tc := range map[string]struct {
		do   func(*Store)
		want map[Name]Change
	}{
		"equal values":        {func(s *Store) { s.SetService(&Service{Name: web}); s.SetSlice(slice("web")) }, nil},
		"deleting the absent": {func(s *Store) { s.DeleteService(db); s.DeleteSlice(db) }, nil},
		"deleted slice":       {func(s *Store) { s.DeleteSlice(slice("").Name) }, map[Name]Change{web: {}}},
		"relabelled slice":    {func(s *Store) { s.SetSlice(slice("db")) }, map[Name]Change{web: {}, db: {}}},
		"replacement marks only the difference": {
			func(s *Store) { s.ReplaceServices(map[Name]*Service{web: {Name: web}, db: {Name: db}}) },
			map[Name]Change{db: {}},
		},
		"merged termination is remembered": {
			func(s *Store) { s.SetSlice(slice("web", terminating, terminating)); s.SetSlice(slice("web")) },
			map[Name]Change{web: {Terminated: []netip.Addr{terminating.Addr}}},
		},
		"termination taken but not yet read is remembered": {
			func(s *Store) { s.SetSlice(slice("web", terminating)); s.Take(); s.SetSlice(slice("web")) },
			map[Name]Change{web: {Terminated: []netip.Addr{terminating.Addr}}},
		},
		"a trigger knows its family, even as the last endpoint goes": {
			func(s *Store) {
				s.SetSlice(slice("web", Endpoint{Addr: ip("fd00::1")}))
				emptied := slice("web")
				emptied.Triggered = time.Unix(60, 0)
				s.SetSlice(emptied)
			},
			map[Name]Change{web: {Triggered: []Trigger{{At: time.Unix(60, 0), IPv6: true}}}},
		},
		"a trigger time counts once": {
			func(s *Store) {
				for _, version := range []*Slice{slice("web"), slice("web", terminating)} {
					version.Triggered = time.Unix(60, 0)
					s.SetSlice(version)
				}
			},
			map[Name]Change{web: {Triggered: []Trigger{{At: time.Unix(60, 0)}}}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			store := NewStore()
			store.SetService(&Service{Name: web})
			store.SetSlice(slice("web"))
			store.Take()
			<-store.Changed()

			tc.do(store)
			check(t, tc.want != nil, len(store.Changed()) == 1)
			check(t, tc.want == nil, store.WaitingSince().IsZero())
			check(t, tc.want, store.Take().Services)
		})
	}
}

func TestStoreNeverEditsWhatItHandedOut(t *testing.T) {
	store := NewStore()
	a := &Slice{Name: Name{Namespace: "default", Name: "a"}, Service: "web"}
	b := &Slice{Name: Name{Namespace: "default", Name: "b"}, Service: "web"}
	store.SetSlice(b)
	store.SetSlice(a)
	_, before := store.Service(web)
	store.DeleteSlice(a.Name)
	_, after := store.Service(web)
	check(t, []*Slice{a, b}, before)
	check(t, []*Slice{b}, after)
}
