package clustercheck

import (
	"net/netip"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

func TestAPlanKnowsTheServiceThatARuleNames(t *testing.T) {
	store := cluster.NewStore()
	store.SetService(&cluster.Service{
		Name: cluster.Name{Namespace: "shop", Name: "web"}, ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.10")},
		Balancing: cluster.Balancing{Weights: []cluster.WeightRule{{Subject: cluster.ServiceName, Pattern: "next", Share: 1000}}},
	})
	if _, known := PlanInputs(store)[0].Others.Selected["next"]; !known {
		t.Error("the plan's input lacks the slices of the Service next")
	}
}
