package plan

import "net/netip"

// Suspects holds the endpoints of one Service that have lately left connections unanswered but are not ejected (denied new
// connections), each with the reason. Only the log and the diagnostic dump use it. No plan depends on it.
type Suspects map[netip.Addr]NotEjected

// NotEjected is why outlier detection has not ejected a suspect. The zero value means that the endpoint is not a
// suspect.
type NotEjected uint8

// The reasons.
const (
	NotChecked NotEjected = iota + 1
	AcceptsProbes
	ResetsProbes
	AnswersClients
	NodeAnswers
	NothingToProbe
	ProbeFailed
	NoOtherAnswers
	ClientFailsElsewhere
	EjectionLimit
	OthersFailToo
	ThisNodeCutOff
	OnTrial
)

// String ends a sentence that starts with "it is not ejected, because".
func (n NotEjected) String() string {
	return [...]string{
		NotChecked:           "this node has not finished probing it",
		AcceptsProbes:        "it accepts this node's probes",
		ResetsProbes:         "it refuses this node's probes with a reset, so it may be alive",
		AnswersClients:       "it answers some clients",
		NodeAnswers:          "it has no TCP port to probe, and its node answers",
		NothingToProbe:       "it has no TCP port to probe, and its node cannot be probed instead (the node is unknown, is this node, or has never answered a probe)",
		ProbeFailed:          "this node could not send a probe",
		NoOtherAnswers:       "no other endpoint answers clearly, so a NetworkPolicy or a firewall may be the cause",
		ClientFailsElsewhere: "its clients get no answer from a live endpoint either, so a NetworkPolicy may be blocking those clients",
		EjectionLimit:        "the limit is reached: at most a third of a Service's endpoints are ejected, not counting endpoints on dead nodes",
		OthersFailToo:        "the Service's other endpoints do not answer either",
		ThisNodeCutOff:       "most endpoints of several Services do not answer this node, so the fault may be on this node",
		OnTrial:              "it may be alive with only the probes blocked, so it gets connections again as a trial",
	}[n]
}
