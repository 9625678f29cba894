package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

// This file explains what the objects of one namespace tell, without asking a node.

// serviceObjects is a Service, and what could be read of its slices and of the pods that it selects.
type serviceObjects struct {
	service  *corev1.Service
	fromFile bool

	slices      []*discoveryv1.EndpointSlice
	slicesKnown bool
	pods        []*corev1.Pod
	podsKnown   bool
	// expected are the pods that the workloads of a file would create, that the Service would select, and that do not run yet.
	expected []*corev1.Pod
	// templates has a pod for each workload of the file that the Service selects, whether it runs or not.
	templates []*corev1.Pod
	// tooMany is set if expected lacks some pods.
	tooMany bool
	// selected has the slices of the Services that weight rules name, as far as they are known.
	selected slicesByService
	// unseen says what could not be read, and why.
	unseen []string
}

// slicesByService has the name of a Service, without its namespace, as its key.
type slicesByService map[string][]*discoveryv1.EndpointSlice

// readPods lists the pods that the Service selects and that have not ended.
func (o *serviceObjects) readPods(ctx context.Context, api *apiClient) {
	if len(o.service.Spec.Selector) == 0 || o.service.Spec.Type == corev1.ServiceTypeExternalName {
		return
	}
	selected := selection{namespace: o.service.Namespace, labels: labels.FormatLabels(o.service.Spec.Selector)}
	err := listObjects(ctx, api, podResource, selected, func(pod *corev1.Pod) {
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			pod.ManagedFields = nil // to save memory
			o.pods = append(o.pods, pod)
		}
	})
	o.podsKnown = err == nil
	if err != nil {
		o.unseen = append(o.unseen, fmt.Sprintf("Whether the selector %s and the targetPort match any pod: %v.", selected.labels, err))
	}
}

func (o *serviceObjects) readSlices(ctx context.Context, api *apiClient) {
	var err error
	o.slices, err = listSlices(ctx, api, o.service.Namespace, o.service.Name)
	o.slicesKnown = err == nil
	if err != nil {
		o.unseen = append(o.unseen, fmt.Sprintf("The Service's EndpointSlices: %v.", err))
	}
}

func (o *serviceObjects) weightRules() []cluster.WeightRule {
	service, _ := source.ConvertService(o.service, nil)
	return service.Balancing.Weights
}

// selectedServices returns the NAME of each weight rule service:NAME.
func (o *serviceObjects) selectedServices() (names []string) {
	for _, rule := range o.weightRules() {
		if rule.Subject == cluster.ServiceName {
			names = append(names, rule.Pattern)
		}
	}
	return names
}

// readSelected lists the slices that selected lacks. The explanation says which it could not see.
func (o *serviceObjects) readSelected(ctx context.Context, api *apiClient) {
	for _, name := range o.selectedServices() {
		if _, known := o.selected[name]; known {
			continue
		}
		if found, err := listSlices(ctx, api, o.service.Namespace, name); err == nil {
			o.selected[name] = found
		}
	}
}

func listSlices(ctx context.Context, api *apiClient, namespace, service string) (found []*discoveryv1.EndpointSlice, err error) {
	selected := selection{namespace: namespace, labels: discoveryv1.LabelServiceName + "=" + service}
	err = listObjects(ctx, api, sliceResource, selected, func(slice *discoveryv1.EndpointSlice) { found = append(found, slice) })
	return found, err
}

// explainWithoutNode adds to the report the explanation that is true of any node. from is a value of ipvsctl-dump's --from,
// or is empty.
func (o *serviceObjects) explainWithoutNode(report *explainReport, from string) (err error) {
	var client explain.From
	if from != "" {
		if client, err = explain.ParseFrom(from); err != nil {
			return err
		}
	}
	endpointSlices, unknown := o.endpoints()
	standIns := explain.StandIns{Unknown: unknown, MorePods: !o.slicesKnown && (!o.podsKnown || o.tooMany)}
	standIns.IPv4, standIns.IPv6 = askedFamilies(o.service)
	if o.fromFile {
		standIns.NodePorts, standIns.LoadBalancerIP = awaitsAllocation(o.service)
	}
	service, converted := source.ConvertService(o.service, endpointSlices)
	selected := map[string][]*cluster.Slice{}
	if o.slicesKnown || o.podsKnown && len(o.expected) == 0 { // a made-up endpoint is in no other Service's slices
		for name, itsSlices := range o.selected {
			_, selected[name] = source.ConvertService(o.service, itsSlices)
		}
	}
	explanation := explain.WithoutNode(service, converted, selected, client, standIns)
	switch {
	case o.slicesKnown:
	case len(o.expected) > 0:
		report.Unseen = append(report.Unseen, "The pods that do not exist yet. The explanation predicts them from the file's workloads.")
		if !o.podsKnown {
			report.Unseen = append(report.Unseen, "Any other pods that the Service selects. They would change the shares.")
		}
	case !o.podsKnown:
		explanation.Lines = withoutEndpointLists(explanation.Lines)
		report.Unseen = append(report.Unseen, "The endpoints. The explanation assumes one ready pod.")
	}
	report.Groups = []*nodeGroup{{Nodes: []string{}, Lines: explanation.Lines}}
	report.Unseen = append(report.Unseen, explanation.Unseen...)
	return nil
}

// endpoints returns the Service's slices, real or made up, and the subjects of weight rules that those slices say nothing about.
func (o *serviceObjects) endpoints() ([]*discoveryv1.EndpointSlice, []cluster.Subject) {
	zones := []cluster.Subject{cluster.ZoneName, cluster.SameZone}
	switch {
	case o.slicesKnown:
		return o.slices, nil
	case len(o.expected) > 0:
		return slicesOfPods(o.service, slices.Concat(o.pods, o.expected)), append(zones, cluster.NodeName)
	case o.podsKnown:
		return slicesOfPods(o.service, o.pods), zones
	default:
		return assumedSlices(o.service), append(zones, cluster.NodeName, cluster.PodName)
	}
}

// withoutEndpointLists removes each list of endpoints, with the line that introduces it.
func withoutEndpointLists(lines []output.Line) (kept []output.Line) {
	for i, line := range lines {
		if line.Depth < endpointDepth && (i+1 == len(lines) || lines[i+1].Depth < endpointDepth) {
			kept = append(kept, line)
		}
	}
	return kept
}

// addFindings adds to the report where the Service does not fit its pods, and what could not be read.
func (o *serviceObjects) addFindings(report *explainReport) {
	report.Unseen = append(report.Unseen, o.unseen...)
	report.addFindings(o.trafficDistributionFindings())
	switch {
	case len(o.templates) > 0:
		report.addFindings(o.targetPortFindings(slices.Concat(o.pods, o.templates)))
	case !o.podsKnown:
	case len(o.pods) == 0:
		report.addFindings([]string{fmt.Sprintf("The selector %s matches no running pod in the namespace %s.",
			labels.FormatLabels(o.service.Spec.Selector), o.service.Namespace)})
	default:
		report.addFindings(o.targetPortFindings(o.pods))
	}
}

// trafficDistributionFindings names a same-zone rule that has nothing to divide, because no connection leaves the zone.
func (o *serviceObjects) trafficDistributionFindings() []string {
	isSameZone := func(rule cluster.WeightRule) bool { return rule.Subject == cluster.SameZone }
	if o.service.Spec.TrafficDistribution == nil || !slices.ContainsFunc(o.weightRules(), isSameZone) {
		return nil
	}
	return []string{"The weight rule same-zone has no effect, because trafficDistribution keeps all connections in the client's zone. Remove one of the two."}
}

// targetPortFindings names the ports whose targetPort no pod declares. A pod need not declare a port that has a number, so
// such a port is named only if the pods declare other ports that the Service does not use.
func (o *serviceObjects) targetPortFindings(pods []*corev1.Pod) (findings []string) {
	var unused []string
	for _, pod := range pods {
		for _, declared := range declaredPorts(pod) {
			if !slices.ContainsFunc(o.service.Spec.Ports, func(port corev1.ServicePort) bool { return isTarget(port, declared) }) {
				unused = append(unused, strings.TrimSpace(fmt.Sprintf("%d/%s %s", declared.ContainerPort, protocolOrTCP(declared.Protocol), declared.Name)))
			}
		}
	}
	slices.Sort(unused)
	others := abridged(slices.Compact(unused))
	for _, port := range o.service.Spec.Ports {
		target := targetPortOf(port)
		switch {
		case slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return declaredTarget(pod, port) != 0 }):
		case target.Type == intstr.String:
			findings = append(findings, fmt.Sprintf("Port %d has the targetPort %q, but no selected pod has a %s port of that name. Their other ports: %s.",
				port.Port, target.StrVal, protocolOrTCP(port.Protocol), cmp.Or(others, "none")))
		case others != "":
			findings = append(findings, fmt.Sprintf("Port %d has the targetPort %d, but the selected pods declare %s. Check that they listen on %[2]d.",
				port.Port, target.IntVal, others))
		}
	}
	return findings
}

func targetPortOf(port corev1.ServicePort) intstr.IntOrString {
	if port.TargetPort == (intstr.IntOrString{}) || port.TargetPort == intstr.FromString("") {
		return intstr.FromInt32(port.Port)
	}
	return port.TargetPort
}

func protocolOrTCP(protocol corev1.Protocol) corev1.Protocol {
	return cmp.Or(protocol, corev1.ProtocolTCP)
}

func isTarget(port corev1.ServicePort, declared corev1.ContainerPort) bool {
	target := targetPortOf(port)
	return protocolOrTCP(port.Protocol) == protocolOrTCP(declared.Protocol) &&
		(target == intstr.FromString(declared.Name) || target == intstr.FromInt32(declared.ContainerPort))
}

// declaredPorts returns the ports of a pod's containers. Sidecars are among the init containers.
func declaredPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		ports = append(ports, container.Ports...)
	}
	return ports
}

// declaredTarget returns the number of the pod's port that is the target of a Service's port, or 0 if the pod declares none.
func declaredTarget(pod *corev1.Pod, port corev1.ServicePort) int32 {
	for _, declared := range declaredPorts(pod) {
		if isTarget(port, declared) {
			return declared.ContainerPort
		}
	}
	return 0
}
