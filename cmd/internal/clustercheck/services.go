package clustercheck

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Services lists how the Services will behave differently than under kube-proxy, as far as the cluster's objects show
// that. If namespace is not empty, it lists only that namespace's Services, but still finds their conflicts with all
// Services in store. The last findings say what a roll-back to kube-proxy would change.
func Services(cfg *config.Config, store *cluster.Store, namespace string) []Finding {
	inputs := PlanInputs(store)
	options := plan.NewOptions(cfg, true)
	differences := plan.Differences(cfg.Mode, inputs, options, store.Node(), store.Peers())
	var scope string
	if namespace != "" {
		differences = slices.DeleteFunc(differences, func(d plan.Difference) bool { return d.Service.Namespace != namespace })
		inputs = slices.DeleteFunc(inputs, func(in plan.Input) bool { return in.Service.Name.Namespace != namespace })
		scope = "in the namespace " + namespace + " "
	}

	var findings []Finding
	for _, text := range plan.CommonDifferences(cfg.Mode, inputs, options) {
		findings = append(findings, Finding{MarkWarn, "under IPVS", text})
	}
	findings = append(findings, OfDifferences(differences)...)
	// A family without source ranges is open under kube-proxy too. It is listed because nothing else shows the
	// operator all such Services at once.
	findings = append(findings, OfDifferences(plan.UnguardedFamilies(inputs))...)

	differing := sets.New[cluster.Name]()
	for _, difference := range differences {
		differing.Insert(difference.Service)
	}
	mark := MarkOK
	if len(differing) > 0 {
		mark = MarkWarn
	}
	summary := fmt.Sprintf("%d of %d %swill behave differently than under kube-proxy's %s mode", len(differing), len(inputs), scope, cfg.Mode.Title())
	findings = append(findings, Finding{mark, "Services", summary})
	return append(findings, rollBack(inputs, scope)...)
}

// OfDifferences returns a warning for each difference.
func OfDifferences(differences []plan.Difference) (findings []Finding) {
	for _, difference := range differences {
		findings = append(findings, Finding{MarkWarn, "Service", difference.Service.String() + ": " + difference.Text})
	}
	return findings
}

// PlanInputs returns the plan's input for each Service that the proxy does not skip.
func PlanInputs(store *cluster.Store) (inputs []plan.Input) {
	for _, service := range store.Services() {
		if service.Skip == 0 {
			_, slices := store.Service(service.Name)
			inputs = append(inputs, plan.Input{Service: service, Slices: slices, Others: store.Others(service)})
		}
	}
	return inputs
}
