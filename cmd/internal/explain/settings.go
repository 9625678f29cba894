package explain

import (
	"fmt"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// settings returns the sentences about a frontend's scheduler, affinity and slow start. The frontends of one Service can
// differ in these: under session affinity TCP port 21 has its own scheduler, and so has direct server return.
func (e *explainer) settings(f *plan.Frontend) []string {
	sentences := e.schedulers(f)
	balancer := e.balancers(f)[0] // the pools of one frontend differ only in their schedulers
	if f.PerPacket() {
		sentences = append(sentences, "Each datagram counts as a new connection, and replies do not come back through the Service.")
	}
	if e.Service.Balancing.Offload {
		sentences = append(sentences, offloadOf(f))
	}
	if balancer.Settings.Flags&ipvs.Persistent != 0 {
		sentences = append(sentences, fmt.Sprintf("Session affinity is on: a client stays on one endpoint. The node forgets the client after %d s without a connection.", balancer.Settings.Timeout))
	}
	if balancer.JoinsPorts() {
		sentences = append(sentences, "A client that uses one IP of the Service reaches the same endpoint on every port and protocol.")
	}
	if e.scope == anyNode {
		for _, rule := range e.Service.Balancing.Weights {
			sentences = append(sentences, describeRule(rule))
		}
	}
	if balancer.Ramp.Period > 0 {
		sentences = append(sentences, fmt.Sprintf("Slow start is on: a new endpoint reaches its full weight after %v.", balancer.Ramp.Period))
		if slices.ContainsFunc(e.Service.Balancing.Weights, func(rule cluster.WeightRule) bool { return rule.Share != 0 }) {
			sentences = append(sentences, "A rule's percentage still holds during slow start. So if all endpoints of a rule are new, they get that percentage at once.")
		}
	}
	return sentences
}

// describeRule says what a weight rule asks for. Without a node, the endpoints' shares may not show that.
func describeRule(rule cluster.WeightRule) string {
	if rule.Share != 0 {
		return fmt.Sprintf("The endpoints that match %q together get %v of the new connections.", rule.Selector(), rule.Share)
	}
	if rule.Weight == 0 {
		return fmt.Sprintf("The endpoints that match %q have the weight 0, so other endpoints get their new connections.", rule.Selector())
	}
	return fmt.Sprintf("Each endpoint that matches %q has the weight %d, which is not a percentage. The default weight is 100.", rule.Selector(), rule.Weight)
}

// offloadOf says which flows to a frontend are offloaded, for a Service that asks for that.
func offloadOf(f *plan.Frontend) string {
	if !f.Offloads {
		return "No flow to this address and port is offloaded."
	}
	whose := "a flow"
	if f.Kind != plan.ClusterIP {
		whose = "a pod's flow"
	}
	return fmt.Sprintf("When this node forwards %s, the flow is offloaded after %d packets. Later packets skip all netfilter rules, and IPVS does not count them.", whose, plan.OffloadAfter)
}

// schedulers names the scheduler that picks a frontend's endpoints, or each group's if those differ.
func (e *explainer) schedulers(f *plan.Frontend) []string {
	if e.lacksScheduler(f) {
		return nil
	}
	var texts, ofGroups []string
	for _, balancer := range e.balancers(f) {
		bare := ipvs.Settings{Scheduler: balancer.Settings.Scheduler, Flags: plan.WithoutPoolFlag(balancer.Key, balancer.Settings).Flags &^ ipvs.Persistent}
		text := fmt.Sprintf("scheduler is %s: a new connection goes to %s.", Settings(bare), ipvs.SchedulerPicks(bare.Scheduler))
		texts = append(texts, "The "+text)
		if balancer.Pool != nil {
			ofGroups = append(ofGroups, fmt.Sprintf("For %s, the %s", Group(balancer.Pool), text))
		}
	}
	texts = slices.Compact(texts)
	if len(texts) > 1 {
		return ofGroups
	}
	return texts
}

// lacksScheduler reports whether a frontend has no pools only because it has no endpoint. The scheduler of its own virtual
// server is then not the one that its connections will meet.
func (e *explainer) lacksScheduler(f *plan.Frontend) bool {
	return f.Verdict != plan.Forward && !f.Direct && plan.HoldsSharesInPools(e.Service, e.Node)
}

// sharedSettings returns the sentences of settings that are true of every frontend.
func (e *explainer) sharedSettings() (shared []string) {
	for i := range e.Plan.Frontends {
		if e.lacksScheduler(&e.Plan.Frontends[i]) {
			continue
		}
		own := e.settings(&e.Plan.Frontends[i])
		if shared == nil {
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
		e.say(1, "Outlier detection is on: an endpoint that does not answer is ejected, if enough other endpoints remain.")
	}
	if timeout := e.Service.Balancing.DrainTimeout; timeout != nil {
		e.say(1, fmt.Sprintf("The drain timeout is %v: a draining endpoint loses its remaining connections after that time.", *timeout))
	}
}

func (e *explainer) detectsOutliers() bool {
	return e.Service.Balancing.DetectsOutliers(e.Node.OutlierDetection)
}
