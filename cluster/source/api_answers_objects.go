package source

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The types in this file declare only the Node and Pod fields that are needed to build an Answer.

type answerMeta struct {
	Name              string
	Labels            map[string]string
	CreationTimestamp metav1.Time
	DeletionTimestamp *metav1.Time
}

type condition struct {
	Type, Reason, Message string
	Status                corev1.ConditionStatus
}

type answerNode struct {
	Metadata answerMeta
	Status   struct{ Conditions []condition }
}

func (n *answerNode) ready() bool {
	return slices.ContainsFunc(n.Status.Conditions, func(c condition) bool {
		return c.Type == string(corev1.NodeReady) && c.Status == corev1.ConditionTrue
	})
}

type answerPod struct {
	Metadata answerMeta
	Spec     struct {
		NodeName string
		Affinity struct {
			NodeAffinity struct {
				Required struct {
					NodeSelectorTerms []struct{ MatchFields []struct{ Values []string } }
				} `json:"requiredDuringSchedulingIgnoredDuringExecution"`
			}
		}
	}
	Status struct {
		Phase                 corev1.PodPhase
		Reason, Message       string
		Conditions            []condition
		InitContainerStatuses []struct{ State, LastState containerState }
	}
}

type containerState struct {
	Waiting    *struct{ Reason, Message string }
	Running    *struct{}
	Terminated *struct {
		ExitCode        int
		Reason, Message string
		FinishedAt      time.Time
	}
}

// node returns the name of the pod's node. A pod that is not scheduled yet names its node only in its node
// affinity (ReplaceDaemonSetPodNodeNameNodeAffinity in Kubernetes' DaemonSet controller).
func (p *answerPod) node() string {
	for _, term := range p.Spec.Affinity.NodeAffinity.Required.NodeSelectorTerms {
		if p.Spec.NodeName == "" && len(term.MatchFields) == 1 && len(term.MatchFields[0].Values) == 1 {
			return term.MatchFields[0].Values[0]
		}
	}
	return p.Spec.NodeName
}

func (p *answerPod) answer() Answer {
	status := &p.Status
	var now, last containerState
	if len(status.InitContainerStatuses) > 0 {
		now = status.InitContainerStatuses[0].State
		last = status.InitContainerStatuses[0].LastState
	}
	ended := cmp.Or(now.Terminated, last.Terminated)
	unscheduled := slices.IndexFunc(status.Conditions, func(c condition) bool {
		return c.Type == string(corev1.PodScheduled) && c.Status == corev1.ConditionFalse
	})
	switch {
	case ended != nil && ended.ExitCode == 0:
		return Answer{Message: ended.Message, Time: ended.FinishedAt}
	case ended != nil:
		return Answer{Silence: fmt.Sprintf("the check ended with status %d (%s)", ended.ExitCode, ended.Reason), Detail: ended.Message}
	case status.Phase == corev1.PodFailed:
		return Answer{Silence: fmt.Sprintf("the pod has failed (%s)", status.Reason), Detail: status.Message, Expected: true}
	case unscheduled >= 0:
		return Answer{Silence: "the pod cannot be scheduled", Detail: status.Conditions[unscheduled].Message, Expected: true}
	case now.Running != nil:
		return Answer{Silence: "the check still runs", Expected: true}
	case now.Waiting != nil && slices.Contains([]string{"ErrImagePull", "ImagePullBackOff"}, now.Waiting.Reason):
		return Answer{Silence: "the image cannot be pulled", Detail: now.Waiting.Message, Expected: true}
	case now.Waiting != nil && now.Waiting.Reason != "PodInitializing":
		return Answer{Silence: fmt.Sprintf("the check cannot start (%s)", now.Waiting.Reason), Detail: now.Waiting.Message, Expected: true}
	case status.Phase == corev1.PodRunning:
		return Answer{Silence: "the pod runs, but its kubelet reports nothing of the check"}
	default:
		return Answer{Silence: "the pod has not started", Detail: "see the Events of pod " + p.Metadata.Name, Expected: true}
	}
}
