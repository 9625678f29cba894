//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// This file reads an example from docs/examples.md and applies it. The lab has no kubelet and no controllers,
// so the file also writes the EndpointSlice that the example's Deployments would lead to.

var (
	exampleYAML     = regexp.MustCompile("(?ms)^```yaml\n(.*?)^```$")
	exampleAnnotate = regexp.MustCompile(`(?m)^ *kubectl annotate .*$`)
	// These are the two forms of "kubectl annotate" that the scenarios can run.
	setsAnnotation    = regexp.MustCompile(`^ *kubectl annotate service (\S+) --overwrite (\S+?)='([^']*)'$`)
	removesAnnotation = regexp.MustCompile(`^ *kubectl annotate service (\S+) (\S+)-$`)
)

// An example is one section of docs/examples.md, applied to the lab's cluster.
type example struct {
	t *testing.T
	s *rig.Scenario

	service     *rig.Service
	written     corev1.Service // as the page has it, with the changes of the commands that have run
	deployments []appsv1.Deployment
	pods        []examplePod
	commands    []string // the "kubectl annotate" commands that have not run yet
}

type examplePod struct {
	name       string
	deployment *appsv1.Deployment
	host       *rig.Host
	ready      bool
}

// exampleSections returns the text under each second-level heading of the page.
func exampleSections(t *testing.T) map[string]string {
	page, err := os.ReadFile("../docs/examples.md")
	if err != nil {
		t.Fatal(err)
	}
	sections := map[string]string{}
	for _, section := range strings.Split(string(page), "\n## ")[1:] {
		heading, text, _ := strings.Cut(section, "\n")
		sections[heading] = text
	}
	return sections
}

// applyExample validates the objects in a section's text, and applies the Service with its endpoints.
// The test fails if it does not run all of the section's "kubectl annotate" commands.
func applyExample(t *testing.T, s *rig.Scenario, text string) *example {
	e := &example{t: t, s: s, commands: exampleAnnotate.FindAllString(text, -1)}
	for _, block := range exampleYAML.FindAllStringSubmatch(text, -1) {
		for document := range strings.SplitSeq(block[1], "\n---\n") {
			e.readObject(document)
		}
	}
	e.service = s.Service(e.written.Name).With(e.keepOnlyAddresses)
	if e.written.Spec.Type == corev1.ServiceTypeLoadBalancer {
		e.service.AsLoadBalancer()
	}
	e.placePods()
	e.apply()
	t.Cleanup(func() {
		if len(e.commands) > 0 && !t.Failed() {
			t.Errorf("the scenario has not run %q", e.commands)
		}
	})
	return e
}

// readObject has the API server validate a YAML document, and stores the document's Service or Deployment.
func (e *example) readObject(document string) {
	var header metav1.PartialObjectMetadata
	err := yaml.Unmarshal([]byte(document), &header)
	if err != nil {
		e.t.Fatal(err)
	}
	header.Namespace = metav1.NamespaceDefault
	if err := e.s.ValidateYAML(&header, document); err != nil {
		e.t.Fatalf("the API server refuses the %s %s: %v", header.Kind, header.Name, err)
	}
	if e.s.ValidateYAML(&header, document+"\nkind: "+header.Kind) == nil {
		e.t.Fatal("the API server accepts a repeated field, so its validation is not strict")
	}
	switch {
	case header.Kind == "Service" && e.written.Name == "":
		err = yaml.Unmarshal([]byte(document), &e.written)
	case header.Kind == "Deployment":
		var deployment appsv1.Deployment
		err = yaml.Unmarshal([]byte(document), &deployment)
		e.deployments = append(e.deployments, deployment)
	default:
		err = fmt.Errorf("the scenario cannot apply the %s %s", header.Kind, header.Name)
	}
	if err != nil {
		e.t.Fatal(err)
	}
}

// keepOnlyAddresses replaces the rig's Service with the page's Service, and keeps the addresses that the rig has allocated.
func (e *example) keepOnlyAddresses(service *corev1.Service) {
	clusterIP := service.Spec.ClusterIP
	service.Annotations = e.written.Annotations
	service.Spec = e.written.Spec
	service.Spec.ClusterIP = clusterIP
}

// placePods makes the pods of the Deployments that the Service selects. The pods go to the two nodes in turn.
// Each node is a zone, so that also satisfies a constraint to spread over the zones.
func (e *example) placePods() {
	hosts := []*rig.Host{e.s.PodA, e.s.FarA, e.s.PodB, e.s.FarB}
	selector := labels.SelectorFromSet(e.written.Spec.Selector)
	for i := range e.deployments {
		deployment := &e.deployments[i]
		if !selector.Matches(labels.Set(deployment.Spec.Template.Labels)) {
			e.t.Fatalf("the Service does not select the pods of the Deployment %s", deployment.Name)
		}
		for replica := range *deployment.Spec.Replicas {
			if len(e.pods) == len(hosts) {
				e.t.Fatalf("the example has more than the lab's %d pods", len(hosts))
			}
			name := fmt.Sprintf("%s-7c9d6b5f48-x2kq%d", deployment.Name, replica)
			e.pods = append(e.pods, examplePod{name: name, deployment: deployment, host: hosts[len(e.pods)], ready: true})
		}
	}
}

// apply writes the Service and its EndpointSlice.
func (e *example) apply() {
	slice := e.service.Slice(e.written.Name+"-ipv4", corev1.IPv4Protocol)
	slice.Ports = nil
	for _, port := range e.written.Spec.Ports {
		slice.Ports = append(slice.Ports, e.endpointPort(port))
	}
	for _, pod := range e.pods {
		node := pod.host.Node().Object()
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses:  []string{pod.host.Addrs.V4.String()},
			Conditions: discoveryv1.EndpointConditions{Ready: &pod.ready, Serving: &pod.ready},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Name: pod.name},
			NodeName:   &node.Name,
			Zone:       new(node.Labels[corev1.LabelTopologyZone]),
		})
	}
	e.s.ApplyObjects(e.service.Object(), slice)
}

// endpointPort resolves a named target port. Every Deployment must give that name the same number.
func (e *example) endpointPort(port corev1.ServicePort) discoveryv1.EndpointPort {
	var numbers []int32
	for _, deployment := range e.deployments {
		declared := deployment.Spec.Template.Spec.Containers[0].Ports
		i := slices.IndexFunc(declared, func(p corev1.ContainerPort) bool {
			return p.Name == port.TargetPort.StrVal && p.Protocol == port.Protocol
		})
		if i < 0 {
			e.t.Fatalf("the Deployment %s lacks the target port %s", deployment.Name, port.TargetPort.String())
		}
		numbers = append(numbers, declared[i].ContainerPort)
	}
	if slices.Min(numbers) != slices.Max(numbers) {
		e.t.Fatalf("the target port %s has the numbers %v", port.TargetPort.String(), numbers)
	}
	resolved := discoveryv1.EndpointPort{Name: &port.Name, Port: &numbers[0]}
	if port.Protocol != "" {
		resolved.Protocol = &port.Protocol
	}
	return resolved
}

// annotate does what the section's next "kubectl annotate" command says.
func (e *example) annotate() {
	e.t.Helper()
	if len(e.commands) == 0 {
		e.t.Fatal("the example has no further kubectl annotate command")
	}
	command := e.commands[0]
	e.commands = e.commands[1:]
	set := setsAnnotation.FindStringSubmatch(command)
	removed := removesAnnotation.FindStringSubmatch(command)
	switch {
	case set != nil && set[1] == e.written.Name:
		e.written.Annotations[set[2]] = set[3]
	case removed != nil && removed[1] == e.written.Name && e.written.Annotations[removed[2]] != "":
		delete(e.written.Annotations, removed[2])
	default:
		e.t.Fatalf("%q neither sets nor removes an annotation of the Service %s", command, e.written.Name)
	}
	e.apply()
}

// explains wants Node1's explanation of the Service to match the patterns, and to name no problem.
func (e *example) explains(patterns ...string) {
	e.t.Helper()
	exit := dump(e.s, e.s.Node1, "--explain", "default/"+e.written.Name)
	wantExit(e.t, exit, 0, patterns...)
	if strings.Contains(exit.Output, "Problem") {
		e.t.Errorf("the example has a problem:\n%s", exit.Output)
	}
}
