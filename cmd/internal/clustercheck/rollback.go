package clustercheck

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// rollBack lists what going back to kube-proxy would change for the Services, and then counts the Services that would
// change. scope is "", or the words that say which Services inputs holds, followed by a space.
func rollBack(inputs []plan.Input, scope string) (findings []Finding) {
	const subject = "roll-back"
	mark := MarkOK
	changed := sets.New[cluster.Name]()
	for _, difference := range plan.RollBackDifferences(inputs) {
		mark = MarkWarn
		changed.Insert(difference.Service)
		findings = append(findings, Finding{mark, subject, difference.Service.String() + ": " + difference.Text})
	}
	summary := fmt.Sprintf("%d of %d %suse annotations that kube-proxy would ignore", len(changed), len(inputs), scope)
	return append(findings, Finding{mark, subject, summary})
}
