package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/yamlfile"
)

const (
	// maxFileBytes is the limit that the proxy has for a manifest.
	maxFileBytes = 64 << 20
	// clusterTimeout is how long "explain -f" waits for a cluster, which it can do without.
	clusterTimeout = 5 * time.Second
)

// explainFile explains each Service in a file as it would be once it is applied.
func (p *plugin) explainFile(ctx context.Context, path string) error {
	namespace, _, err := p.namespace()
	if err != nil {
		return err
	}
	m := manifest{namespace: namespace, slices: map[cluster.Name][]*discoveryv1.EndpointSlice{}}
	// A read from a terminal or a pipe cannot be cancelled, so Ctrl-C leaves it behind.
	read := make(chan error, 1)
	go func() { read <- m.read(path, p.stdin) }()
	select {
	case err := <-read:
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	case <-ctx.Done():
		return errInterrupted
	}

	api, noCluster := p.newAPIClient()
	var reports []*explainReport
	for _, declared := range m.services {
		service := declared.service
		name := cluster.Name{Namespace: service.Namespace, Name: service.Name}
		report := newExplainReport(name)
		report.addFindings(declared.warnings)
		objects := &serviceObjects{service: service, fromFile: true, slices: m.slices[name], slicesKnown: len(m.slices[name]) > 0, selected: slicesByService{}}
		for _, other := range objects.selectedServices() {
			if inFile := m.slices[cluster.Name{Namespace: name.Namespace, Name: other}]; len(inFile) > 0 {
				objects.selected[other] = inFile
			}
		}
		if noCluster == nil {
			noCluster = objects.readCluster(ctx, api)
		}
		if noCluster != nil {
			report.Unseen = append(report.Unseen, fmt.Sprintf("The cluster (%v).", noCluster))
		}
		objects.expectPods(m.workloads)
		if err := objects.explainWithoutNode(report, ""); err != nil {
			return err
		}
		objects.addFindings(report)
		reports = append(reports, report)
	}
	if ctx.Err() != nil {
		return errInterrupted
	}
	err = p.printExplanations(reports...)
	switch {
	case len(m.broken) > 0:
		return fmt.Errorf("%s: %w", path, errors.Join(m.broken...))
	case len(reports) == 0:
		return fmt.Errorf("%s: found no object with apiVersion v1 and kind Service", path)
	}
	return err
}

// readCluster adds what the cluster knows: the addresses of the Service's applied version, and the endpoints. It returns an
// error only if the cluster cannot be reached.
func (o *serviceObjects) readCluster(ctx context.Context, api *apiClient) error {
	timed, cancel := context.WithTimeout(ctx, api.timeoutOr(clusterTimeout))
	defer cancel()
	applied, err := getObject[corev1.Service](timed, api, serviceResource, o.service.Namespace, o.service.Name)
	switch {
	case err == nil:
		keepAllocations(o.service, applied)
	case !apierrors.IsNotFound(err) && !lacksRight(err):
		return err
	}
	// The file may change the selector or the ports, so the applied slices count only for a Service without a selector.
	o.readPods(ctx, api)
	o.readSelected(ctx, api)
	if !o.slicesKnown && len(o.service.Spec.Selector) == 0 {
		o.readSlices(ctx, api)
	}
	return nil
}

// keepAllocations copies into service the addresses and ports that the API server would keep from the applied version.
func keepAllocations(service, applied *corev1.Service) {
	service.Status = applied.Status
	if service.Spec.ClusterIP == "" && len(service.Spec.ClusterIPs) == 0 {
		service.Spec.ClusterIPs = applied.Spec.ClusterIPs
	}
	for i := range service.Spec.Ports {
		port := &service.Spec.Ports[i]
		if at := slices.IndexFunc(applied.Spec.Ports, func(old corev1.ServicePort) bool { return old.Name == port.Name }); at >= 0 {
			port.NodePort = cmp.Or(port.NodePort, applied.Spec.Ports[at].NodePort)
		}
	}
}

// awaitsAllocation reports whether the cluster will give a Service NodePorts, and whether it has yet to give it a load-balancer IP.
func awaitsAllocation(service *corev1.Service) (nodePorts, loadBalancerIP bool) {
	balanced := service.Spec.Type == corev1.ServiceTypeLoadBalancer
	wantsNodePorts := service.Spec.AllocateLoadBalancerNodePorts == nil || *service.Spec.AllocateLoadBalancerNodePorts
	return service.Spec.Type == corev1.ServiceTypeNodePort || balanced && wantsNodePorts, balanced && len(service.Status.LoadBalancer.Ingress) == 0
}

// askedFamilies returns the IP families that a Service's spec demands.
func askedFamilies(service *corev1.Service) (ipv4, ipv6 bool) {
	if policy := service.Spec.IPFamilyPolicy; policy != nil && *policy == corev1.IPFamilyPolicyRequireDualStack {
		return true, true
	}
	return slices.Contains(service.Spec.IPFamilies, corev1.IPv4Protocol), slices.Contains(service.Spec.IPFamilies, corev1.IPv6Protocol)
}

// manifest holds the Services, slices and workloads of a file. It ignores objects of other kinds.
type manifest struct {
	// namespace is for the objects that name none.
	namespace string
	services  []declaredService
	workloads []*workload
	// slices has the name of their Service as its key.
	slices map[cluster.Name][]*discoveryv1.EndpointSlice
	// broken has an error for each object that does not decode. The other objects are still explained.
	broken []error
}

type declaredService struct {
	service *corev1.Service
	// warnings name the fields that a Service does not have.
	warnings []string
}

// read reads a file, or stdin for the path "-".
func (m *manifest) read(path string, stdin io.Reader) error {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return errors.Unwrap(err) // the caller names the path
		}
		defer file.Close()
		stdin = file
	}
	data, err := io.ReadAll(io.LimitReader(stdin, maxFileBytes+1))
	if err != nil {
		return err
	}
	if len(data) > maxFileBytes {
		return fmt.Errorf("larger than the limit of %d MiB", maxFileBytes>>20)
	}
	documents, err := yamlfile.Parse(data)
	for _, document := range documents {
		m.add(document, metav1.TypeMeta{}, 0)
	}
	return err
}

// maxListDepth limits how deeply Lists may nest. Each level costs a copy of everything inside it.
const maxListDepth = 3

// add adds one object, or the items of a list. implied is the type of an item of a ServiceList, which may omit its own.
func (m *manifest) add(document yamlfile.Document, implied metav1.TypeMeta, depth int) {
	head := implied
	err := document.DecodeKnown(&head)
	itemKind, isList := strings.CutSuffix(head.Kind, "List")
	switch {
	case err != nil:
	case isList && depth == maxListDepth:
		err = yamlfile.Errorf(document.Line, "Lists are nested more than %d deep", maxListDepth)
	case isList && slices.Contains([]string{"", "Service", "EndpointSlice"}, itemKind):
		var items []yamlfile.Document
		items, err = document.Items()
		for _, item := range items {
			m.add(item, metav1.TypeMeta{APIVersion: head.APIVersion, Kind: itemKind}, depth+1)
		}
	case head == metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}:
		err = m.addService(document)
	case strings.EqualFold(head.Kind, "Service") && !strings.Contains(head.APIVersion, "/"):
		err = yamlfile.Errorf(document.Line, "kind %q of apiVersion %.64q is misspelt; write Service and v1", head.Kind, head.APIVersion)
	case slices.Contains(workloadKinds, head.Kind):
		// A workload that does not decode is not ours to report, and only goes unpredicted.
		if found := (&workload{}); document.DecodeKnown(found) == nil {
			found.Kind = head.Kind
			found.Namespace = cmp.Or(found.Namespace, m.namespace)
			m.workloads = append(m.workloads, found)
		}
	case head.Kind == "EndpointSlice":
		slice := &discoveryv1.EndpointSlice{}
		if err = document.DecodeKnown(slice); err == nil {
			slice.Namespace = cmp.Or(slice.Namespace, m.namespace)
			owner := cluster.Name{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
			m.slices[owner] = append(m.slices[owner], slice)
		}
	}
	if err != nil {
		m.broken = append(m.broken, err)
	}
}

func (m *manifest) addService(document yamlfile.Document) error {
	declared := declaredService{service: &corev1.Service{}}
	unknown, err := document.Decode(declared.service)
	if err != nil {
		return err
	}
	if declared.service.Name == "" {
		return yamlfile.Errorf(document.Line, "the Service has no metadata.name")
	}
	declared.service.Namespace = cmp.Or(declared.service.Namespace, m.namespace)
	if err := checkNamespace(declared.service.Namespace); err != nil {
		return yamlfile.Errorf(document.Line, "%v", err)
	}
	if len(validation.IsDNS1123Label(declared.service.Name)) > 0 {
		return yamlfile.Errorf(document.Line, "%.100q is not the name of a Service", declared.service.Name)
	}
	for _, warning := range unknown {
		declared.warnings = append(declared.warnings, "In the file, "+warning.Error()+".")
	}
	m.services = append(m.services, declared)
	return nil
}
