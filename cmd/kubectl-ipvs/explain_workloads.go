package main

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// This file predicts the names of the pods that a file's workloads will create, so that "explain -f" can check a pod: rule
// before those pods exist.

var workloadKinds = []string{"Deployment", "StatefulSet", "DaemonSet", "Rollout"}

// maxExpectedPods limits the pods that are predicted for one StatefulSet.
const maxExpectedPods = 1000

// workload has the fields that the workloadKinds have in common.
type workload struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Replicas int `json:"replicas"`
		Template struct {
			metav1.ObjectMeta `json:"metadata"`
		} `json:"template"`
	} `json:"spec"`
}

// podNames returns the names of the workload's pods. Where a name has random parts, one sample stands for all.
func (w *workload) podNames() []string {
	switch w.Kind {
	case "StatefulSet":
		names := make([]string, min(max(w.Spec.Replicas, 1), maxExpectedPods))
		for i := range names {
			names[i] = fmt.Sprintf("%s-%d", w.Name, i)
		}
		return names
	case "DaemonSet":
		return []string{w.Name + "-xxxxx"}
	default:
		return []string{w.Name + "-xxxxxxxxxx-xxxxx"}
	}
}

// expectPods notes the pods of each workload that the Service selects, unless that workload has a running pod.
func (o *serviceObjects) expectPods(workloads []*workload) {
	if len(o.service.Spec.Selector) == 0 {
		return
	}
	selector := labels.SelectorFromValidatedSet(o.service.Spec.Selector)
	for _, w := range workloads {
		if w.Namespace != o.service.Namespace || !selector.Matches(labels.Set(w.Spec.Template.Labels)) {
			continue
		}
		if !slices.ContainsFunc(o.pods, func(pod *corev1.Pod) bool { return strings.HasPrefix(pod.Name, w.Name+"-") }) {
			o.expected = append(o.expected, w.podNames()...)
		}
	}
}
