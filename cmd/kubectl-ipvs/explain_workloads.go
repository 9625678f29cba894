package main

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
)

// This file predicts the pods that a file's workloads will create, so that "explain -f" can check a Service before they exist.

var workloadKinds = []string{"Deployment", "StatefulSet", "DaemonSet", "Rollout"}

// maxExpectedPods limits the pods that are predicted for one Service.
const maxExpectedPods = 5000

// workload has the fields that the workloadKinds have in common.
type workload struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Replicas int                    `json:"replicas"`
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
}

// podName returns the name of one of the workload's pods. The letter x stands for a random character.
func (w *workload) podName(index int) string {
	switch w.Kind {
	case "StatefulSet":
		return fmt.Sprintf("%s-%d", w.Name, index)
	case "DaemonSet":
		return w.Name + "-xxxxx"
	default:
		return fmt.Sprintf("%s-xxxxxxxxxx-%05d", w.Name, index)
	}
}

// expectPods notes the pods of each workload that the Service selects, unless that workload has a running pod.
// A workload with no replicas counts with one pod, since a rule for it is no mistake.
func (o *serviceObjects) expectPods(workloads []*workload) {
	if o.slicesKnown || len(o.service.Spec.Selector) == 0 {
		return
	}
	selector := labels.SelectorFromValidatedSet(o.service.Spec.Selector)
	addr4 := explain.MadeUpEndpoints[0].Addr()
	addr6 := explain.MadeUpEndpoints[1].Addr()
	for _, w := range workloads {
		isSelected := w.Namespace == o.service.Namespace && selector.Matches(labels.Set(w.Spec.Template.Labels))
		if !isSelected || slices.ContainsFunc(o.pods, func(pod *corev1.Pod) bool { return strings.HasPrefix(pod.Name, w.Name+"-") }) {
			continue
		}
		for i := range min(max(w.Spec.Replicas, 1), maxExpectedPods-len(o.expected)) {
			addr4 = addr4.Next()
			addr6 = addr6.Next()
			o.expected = append(o.expected, &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: w.podName(i)},
				Spec:       w.Spec.Template.Spec,
				Status: corev1.PodStatus{
					PodIPs:     []corev1.PodIP{{IP: addr4.String()}, {IP: addr6.String()}},
					Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
				},
			})
		}
	}
	if len(o.expected) == 0 && !o.podsKnown && len(workloads) > 0 {
		o.unseen = append(o.unseen, fmt.Sprintf("Whether the selector %s matches any pod. It matches no workload in the file.", selector))
	}
}
