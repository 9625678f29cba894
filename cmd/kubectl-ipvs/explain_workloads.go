package main

import (
	"fmt"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
)

// This file predicts the pods that a file's workloads will create, so that "explain -f" can check a Service before they exist.

var workloadKinds = []string{"Deployment", "StatefulSet", "DaemonSet", "Rollout"}

// maxExpectedPods limits the pods that are predicted for one Service.
const maxExpectedPods = 200

// workload has the fields that the workloadKinds have in common.
type workload struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Replicas *int `json:"replicas"`
		Ordinals struct {
			Start int `json:"start"`
		} `json:"ordinals"`
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
}

// podName returns the name of one of the workload's pods. The letter x stands for a random character.
func (w *workload) podName(index int) string {
	switch w.Kind {
	case "StatefulSet":
		return fmt.Sprintf("%s-%d", w.Name, w.Spec.Ordinals.Start+index)
	case "DaemonSet":
		return w.Name + "-xxxxx"
	default:
		return fmt.Sprintf("%s-xxxxxxxxxx-%05d", w.Name, index)
	}
}

// owns reports whether a pod's name has the form of the workload's pods. So the Deployment web does not own the pods of web-canary.
func (w *workload) owns(pod *corev1.Pod) bool {
	return strings.HasPrefix(pod.Name, w.Name+"-") && strings.Count(pod.Name, "-") == strings.Count(w.podName(0), "-")
}

// expectPods notes the pods of each workload that the Service selects, unless that workload has a running pod.
func (o *serviceObjects) expectPods(workloads []*workload) {
	if o.slicesKnown || len(o.service.Spec.Selector) == 0 {
		return
	}
	selector := labels.SelectorFromValidatedSet(o.service.Spec.Selector)
	for _, w := range workloads {
		if w.Namespace != o.service.Namespace || !selector.Matches(labels.Set(w.Spec.Template.Labels)) {
			continue
		}
		o.templates = append(o.templates, &corev1.Pod{Spec: w.Spec.Template.Spec})
		if slices.ContainsFunc(o.pods, w.owns) {
			continue
		}
		replicas := ptr.Deref(w.Spec.Replicas, 1)
		if replicas <= 0 {
			o.expectPod(w, 0, corev1.ConditionFalse) // it gets no traffic, but a rule for it is no mistake
		}
		for i := 0; i < replicas && !o.tooMany; i++ {
			o.expectPod(w, i, corev1.ConditionTrue)
		}
	}
	switch {
	case o.tooMany:
		o.unseen = append(o.unseen, fmt.Sprintf("The file's pods after the first %d. They would change the shares.", maxExpectedPods))
	case len(o.templates) == 0 && !o.podsKnown && len(workloads) > 0:
		o.unseen = append(o.unseen, fmt.Sprintf("Whether the selector %s matches any pod. It matches no workload in the file.", selector))
	}
}

func (o *serviceObjects) expectPod(w *workload, index int, ready corev1.ConditionStatus) {
	if len(o.expected) == maxExpectedPods {
		o.tooMany = true
		return
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: w.podName(index)}, Spec: w.Spec.Template.Spec}
	pod.Spec.NodeName = unknownNode
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
	for _, prefix := range explain.MadeUpEndpoints {
		addr := prefix.Addr().AsSlice()
		addr[len(addr)-1] = byte(len(o.expected) + 1) //nolint:gosec // maxExpectedPods fits in a byte
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: net.IP(addr).String()})
	}
	o.expected = append(o.expected, pod)
}
