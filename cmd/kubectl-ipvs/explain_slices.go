package main

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file makes up the slices of a Service whose real slices cannot be read, or do not exist yet.

// unknownNode is the node of a made-up endpoint. Without a node, direct server return would report a problem. It is not printed.
const unknownNode = "(unknown)"

func emptySlice(service *corev1.Service, name string) *discoveryv1.EndpointSlice {
	return &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
		Namespace: service.Namespace, Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: service.Name},
	}}
}

func addSlicePort(slice *discoveryv1.EndpointSlice, port corev1.ServicePort, number int32) {
	slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: new(protocolOrTCP(port.Protocol)), Port: &number})
}

// slicesOfPods returns the endpoints that the cluster would make of the pods, without zones and hints. Each pod has a slice
// of its own, because a named targetPort may have another number in each pod.
func slicesOfPods(service *corev1.Service, pods []*corev1.Pod) (made []*discoveryv1.EndpointSlice) {
	for _, pod := range pods {
		slice := emptySlice(service, pod.Name)
		for _, port := range service.Spec.Ports {
			if number := cmp.Or(targetPortOf(port).IntVal, declaredTarget(pod, port)); number != 0 {
				addSlicePort(slice, port, number)
			}
		}
		serving := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		terminating := pod.DeletionTimestamp != nil
		ready := service.Spec.PublishNotReadyAddresses || serving && !terminating
		for _, ip := range pod.Status.PodIPs {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses:  []string{ip.IP},
				NodeName:   &pod.Spec.NodeName,
				TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name},
				Conditions: discoveryv1.EndpointConditions{Ready: &ready, Serving: &serving, Terminating: &terminating},
			})
		}
		made = append(made, slice)
	}
	return made
}

// assumedSlices returns one ready endpoint in each IP family. Without it, the explanation would say that connections are
// refused. The addresses are those for documentation (RFC 5737 and RFC 3849), and are not printed.
func assumedSlices(service *corev1.Service) []*discoveryv1.EndpointSlice {
	slice := emptySlice(service, service.Name)
	for _, port := range service.Spec.Ports {
		addSlicePort(slice, port, 1)
	}
	slice.Endpoints = []discoveryv1.Endpoint{
		{Addresses: []string{"192.0.2.2"}, NodeName: new(unknownNode)}, {Addresses: []string{"2001:db8::2"}, NodeName: new(unknownNode)},
	}
	return []*discoveryv1.EndpointSlice{slice}
}
