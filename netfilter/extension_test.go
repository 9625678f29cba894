package netfilter

import (
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// jumpAt is an Extension with one rule, a jump to the chain "extension".
type jumpAt Place

func (jumpAt) Needs(nft.Family) Needs { return Needs{} }
func (jumpAt) AddChains(*Ruleset)     {}

func (j jumpAt) AddRules(_ *Ruleset, at Place, c *nft.Chain) {
	if at == Place(j) {
		c.Add(nft.Jump("extension"))
	}
}

func TestEachPlaceIsInTheChainsThatItsCommentNames(t *testing.T) {
	want := map[Place][]string{
		BeforePin:           {"pin-prerouting", "pin-output"},
		BeforeEstablished:   {"guard-prerouting"},
		GuardFromNetwork:    {"guard-prerouting-by-our-sets"},
		AcceptedClient:      {"accept-client"},
		BeforeSteer:         {"steer"},
		BeforeRefusal:       {"verdict-input"},
		BeforeInputFirewall: {"accept-input"},
		Unscheduled:         {"unscheduled"},
		BeforeMasquerade:    {"masquerade-postrouting"},
	}
	build := func(extensions ...Extension) []*nft.Chain {
		r := &Ruleset{Family: nft.IPv4, config: Config{Extensions: extensions}}
		r.otherNAT.kubeProxy = true
		r.firewall = hostfirewall.Policy{InputDrops: true}
		return r.build()
	}
	plain := build()
	for _, place := range allPlaces {
		var longer []string
		for i, c := range build(jumpAt(place)) {
			if len(c.Rules) != len(plain[i].Rules) {
				longer = append(longer, c.Name)
			}
		}
		if len(longer) == 0 || !slices.Equal(longer, want[place]) {
			t.Errorf("a rule at %s is in the chains %v, want %v", place, longer, want[place])
		}
	}
}

func TestConfigsAreEqualOnlyWithEqualExtensions(t *testing.T) {
	with := func(place Place) Config { return Config{Extensions: []Extension{jumpAt(place)}} }
	if !with(BeforePin).Equal(with(BeforePin)) {
		t.Error("the same extension makes the configurations differ")
	}
	if with(BeforePin).Equal(with(Unscheduled)) || with(BeforePin).Equal(Config{}) {
		t.Error("another extension, or none, leaves the configurations equal")
	}
}

func TestASetsNumberAndNameCannotBeTakenTwice(t *testing.T) {
	for name, number := range map[string]Set{"fresh": Guarded, Guarded.String(): 200} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("DeclareSet has accepted the clash")
				}
			}()
			DeclareSet(number, SetSpec{Name: name})
		})
	}
}
