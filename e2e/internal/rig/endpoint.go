package rig

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

// An Endpoint is a host's entry in the slices of both families.
type Endpoint struct {
	Host                        *Host
	Ready, Serving, Terminating bool
	Hints                       *discoveryv1.EndpointHints
}

// Ready is a pod that passes its readiness probe.
func Ready(h *Host) Endpoint { return Endpoint{Host: h, Ready: true, Serving: true} }

// NotReady is a pod that fails its readiness probe.
func NotReady(h *Host) Endpoint { return Endpoint{Host: h} }

// Terminating is a pod that is being deleted, and still passes its probe.
func Terminating(h *Host) Endpoint { return Endpoint{Host: h, Serving: true, Terminating: true} }

func (e Endpoint) in(family corev1.IPFamily) discoveryv1.Endpoint {
	endpoint := discoveryv1.Endpoint{
		Addresses:  []string{e.Host.Addrs.In(family).String()},
		Conditions: discoveryv1.EndpointConditions{Ready: &e.Ready, Serving: &e.Serving, Terminating: &e.Terminating},
		TargetRef:  &corev1.ObjectReference{Kind: "Pod", Name: e.Host.Name},
		Hints:      e.Hints,
	}
	if e.Host.node != nil {
		endpoint.NodeName = &e.Host.node.Name
	}
	return endpoint
}
