package explain

import (
	"fmt"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// settings returns the sentences about a frontend's scheduler, affinity and slow start. The frontends of one Service can
// differ in these: under session affinity TCP port 21 has its own scheduler, and so has direct server return.
func (e *explainer) settings(f *plan.Frontend) []string {
	bare := ipvs.Settings{Scheduler: f.Settings.Scheduler, Flags: f.Settings.Flags &^ ipvs.Persistent}
	sentences := []string{fmt.Sprintf("Its scheduler is %s: a new connection goes to %s.", Settings(bare), ipvs.SchedulerPicks(bare.Scheduler))}
	if f.PerPacket() {
		sentences = append(sentences, "Each datagram counts as a new connection, and replies do not come back through the Service.")
	}
	if f.Settings.Flags&ipvs.Persistent != 0 {
		sentences = append(sentences, fmt.Sprintf("A client stays with its endpoint until it has been away for %d s.", f.Settings.Timeout))
	}
	if f.Ramp.Period > 0 {
		sentences = append(sentences, fmt.Sprintf("A new endpoint climbs to its weight over %v.", f.Ramp.Period))
	}
	return sentences
}

// sharedSettings returns the sentences of settings that are true of every frontend.
func (e *explainer) sharedSettings() (shared []string) {
	for i := range e.Plan.Frontends {
		own := e.settings(&e.Plan.Frontends[i])
		if i == 0 {
			shared = own
			continue
		}
		shared = slices.DeleteFunc(shared, func(sentence string) bool { return !slices.Contains(own, sentence) })
	}
	return shared
}

func (e *explainer) explainOutliersAndDrains() {
	if len(e.Plan.Frontends) == 0 {
		return
	}
	if e.detectsOutliers() {
		e.say(1, "Outlier detection is on: an endpoint that does not answer is ejected, unless it is among the last.")
	}
	if timeout := e.Service.Balancing.DrainTimeout; timeout != nil {
		e.say(1, fmt.Sprintf("An endpoint that drains loses its connections after %v.", *timeout))
	}
}

func (e *explainer) detectsOutliers() bool {
	return e.Service.Balancing.DetectsOutliers(e.Node.OutlierDetection)
}
