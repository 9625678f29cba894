package main

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

func webService() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
		Spec: corev1.ServiceSpec{
			ClusterIP: "10.96.0.10", Selector: map[string]string{"app": "web"},
			Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(8080), NodePort: 30080}},
		},
	}
}

// webCluster is a stand-in whose nodes explain one Service with the proxy's own code.
type webCluster struct {
	*standIn
	service *corev1.Service
	slices  []*discoveryv1.EndpointSlice
	// adjust may change what a node knows before it plans.
	adjust func(node string, in *explain.Input)
}

// newWebCluster puts one pod of the Service on each of the first nodes.
func newWebCluster(t testing.TB, nodes, pods int, service *corev1.Service) *webCluster {
	c := &webCluster{standIn: newStandIn(t, nodes), service: service, adjust: func(string, *explain.Input) {}}
	c.add("services", service)
	for i := range pods {
		pod := c.addPod("shop", fmt.Sprint("web-", i), nodeName(i), fmt.Sprintf("10.1.%d.1", i), "web")
		if service.Spec.Selector["app"] == "web" {
			c.slices = append(c.slices, c.addSlices(service, pod)...)
		}
	}
	c.dump = c.explainOn
	return c
}

func (c *webCluster) explainOn(_ context.Context, node string, args []string) execResult {
	in := explain.Input{View: currentView}
	in.Service, in.Slices = source.ConvertService(c.service, c.slices)
	if from, found := strings.CutPrefix(args[len(args)-1], "--from="); found {
		in.From, _ = explain.ParseFrom(from)
	}
	c.adjust(node, &in)
	switch {
	case args[0] == "--status":
		return jsonResult(output.Status{View: in.View})
	case in.Service == nil:
		return noMatch
	}
	addrs := []netip.Addr{netip.AddrFrom4([4]byte{192, 168, node[len(node)-2], node[len(node)-1]})}
	options := plan.Options{Name: node, Scheduler: "rr", DetectLocal: config.DetectLocal{Mode: config.InterfaceNamePrefix, Interface: "pod"}}
	in.Node = plan.NewNode(options, &cluster.Node{Addrs: addrs}, cluster.Peers{Known: true}, plan.Facts{Local: addrs})
	in.Plan = new(plan.For(plan.Input{Service: in.Service, Slices: in.Slices}, in.Node))
	return jsonResult(explain.Explain(in))
}

func TestExplainFindsAFaultWithAnyRights(t *testing.T) {
	for name, c := range map[string]struct {
		spoil  func(*corev1.Service)
		status int
		want   string
	}{
		"none":     {func(*corev1.Service) {}, 0, "web-1 (10.1.1.1:8080 on node001) gets 50%"},
		"selector": {func(s *corev1.Service) { s.Spec.Selector["app"] = "wbe" }, exitFindings, "The selector app=wbe matches no running pod"},
		"targetPort": {func(s *corev1.Service) { s.Spec.Ports[0].TargetPort.IntVal = 8008 }, exitFindings,
			"Port 80 has the targetPort 8008, but the selected pods declare 8080/TCP http"},
		"named targetPort": {func(s *corev1.Service) { s.Spec.Ports[0].TargetPort = intstr.FromString("htp") }, exitFindings, "no selected pod has a TCP port of that name"},
		"source range": {func(s *corev1.Service) {
			s.Spec.Type = corev1.ServiceTypeLoadBalancer
			s.Spec.LoadBalancerSourceRanges = []string{"198.51.100.0/24"}
			s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "203.0.113.1"}}
		}, 0, "dropped unless its client is in a source range: 198.51.100.0/24"},
		"Local policy": {func(s *corev1.Service) { s.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal) }, 0, "the traffic policy is Local"},
		"annotation":   {func(s *corev1.Service) { s.Annotations = map[string]string{"ipvs-proxy.io/weights": "1"} }, exitFindings, "ipvs-proxy.io/weights"},
	} {
		t.Run(name, func(t *testing.T) {
			service := webService()
			c.spoil(service)
			web := newWebCluster(t, 3, 2, service)
			web.run(t, "explain web").has(c.status, c.want).lacks("could not see")
			web.oneNamespaceOnly()
			web.run(t, "explain web").has(c.status, c.want, "could not see: The nodes, because you lack the right to list pods")
			web.forbids = func(resource, _ string) bool { return resource == "pods/exec" || resource == "endpointslices" }
			web.run(t, "explain web").has(c.status, c.want, "create pods/exec", "list endpointslices")
		})
	}
}

func TestExplainFoldsALocalPolicyIntoNodesWithAndWithoutAnEndpoint(t *testing.T) {
	service := webService()
	service.Spec.Type = corev1.ServiceTypeNodePort
	service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	web := newWebCluster(t, 30, 20, service)
	web.adjust = func(node string, in *explain.Input) {
		if node == "node005" {
			in.Slices = in.Slices[1:]
		}
	}
	var sizes []int
	for _, group := range decodePrinted[explainReport](web.run(t, "explain web -o json")).Groups {
		sizes = append(sizes, len(group.Nodes))
	}
	if fmt.Sprint(sizes) != "[19 10 1]" {
		t.Errorf("the groups have %v nodes, want 19 with an endpoint, 10 without, and 1 that has missed an endpoint", sizes)
	}
}

func TestExplainOfOneNodeListsARejectionOnce(t *testing.T) {
	web := newWebCluster(t, 2, 2, webService())
	web.adjust = func(_ string, in *explain.Input) {
		in.Rejections = []output.Rejection{{
			Namespace: "shop", Name: "web", Reason: "refused_by_endpoint", Packets: 7, Last: time.Now(),
			Client: netip.MustParseAddr("10.1.9.9"), Protocol: "TCP", Frontend: netip.MustParseAddrPort("10.96.0.10:80"),
		}}
	}
	if out := web.run(t, "explain web --node node001").stdout; strings.Count(out, "10.1.9.9") != 1 {
		t.Errorf("want the client once in:\n%s", out)
	}
}

func TestExplainMakesStaleNodesStandOut(t *testing.T) {
	web := newWebCluster(t, 6, 2, webService())
	web.adjust = func(node string, in *explain.Input) {
		if node < "node003" {
			in.View = staleView
		}
		switch node {
		case "node000":
			in.Slices = in.Slices[:1]
		case "node001":
			in.Service = nil
		}
	}
	web.run(t, "explain web").has(exitFindings, "The first explanation is from 3 nodes: node003, node004, node005.",
		"STALE on 1 node: node000 Lines that these nodes add: TCP 10.96.0.10:80, the ClusterIP for port 80: web-0 (10.1.0.1:8080 on node000) gets 100%",
		"STALE on 1 node: node001 Lines that these nodes add: The proxy does not know this Service.",
		"STALE on 1 node: node002 The explanation is still the same", "STALE: node node000 has had no contact")
}

func TestExplainFromAPodAsksItsNodeAndNamesRejectedClients(t *testing.T) {
	web := newWebCluster(t, 3, 2, webService())
	web.addPod("billing", "worker", "node002", "10.1.2.9", "worker")
	web.adjust = func(_ string, in *explain.Input) {
		in.Rejections = []output.Rejection{rejection("10.1.2.9", "refused_by_endpoint", 4)}
	}
	web.run(t, "explain web --from billing/worker").has(exitFindings, "on node node002", "From a pod, a connection",
		"10.1.2.9 billing/worker 4 node002", "Check the Service's targetPort", "(1 node: node002)").lacks("outside")
}

const webManifest = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
  - {port: 80, targetPort: http}
`

func TestExplainFileNeedsNoCluster(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(empty, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBERNETES_SERVICE_HOST", "") // or a test that runs in a pod would find that pod's cluster
	explainText := func(text string) printed { return runWith(t, empty, text, "explain -f -") }
	clean := explainText(webManifest).has(0, "Service default/web:", "a connection goes to an endpoint", "no cluster is configured", "assumes one ready pod")
	clean.lacks("192.0.2.", "Problem")
	if saved := explainText("\ufeff" + strings.ReplaceAll(webManifest, "\n", "\r\n")); saved.stdout != clean.stdout {
		t.Errorf("a file from Windows gives:\n%s%s", saved.stdout, saved.stderr)
	}
	explainText(webManifest+"  sessionAfinity: ClientIP\n").has(exitFindings, "line 13", "sessionAfinity")
	explainText(strings.Replace(webManifest, "  name: web", "  name: web\n  annotations: {ipvs-proxy/scheduler: bogus}", 1)).has(exitFindings, "Problem:", "bogus")
	explainText("apiVersion: v1\nkind: Service\nspec: {ports: 80}\n---\n"+webManifest).has(exitError, "line 3", "Service default/web:")
	explainText(`{"kind": "ServiceList", "apiVersion": "v1", "items": [{"metadata": {"name": "a"}, "spec": {"ports": [{"port": 1}]}}]}`).has(0, "Service default/a:")
	explainText("apiVersion: v1\nkind: service\n").has(exitError, "misspelt")
	explainText("").has(exitError, "found no object with apiVersion v1 and kind Service")
}

func TestExplainFileUsesThePodsThatItWouldSelect(t *testing.T) {
	s := newStandIn(t, 1)
	s.oneNamespaceOnly()
	s.addPod("shop", "web-0", "node000", "10.1.0.1", "web")
	runWith(t, s.kubeconfig, webManifest, "explain -f -").has(0, "Service shop/web:", "web-0 (10.1.0.1:8080 on node000) gets 100%")
	runWith(t, s.kubeconfig, strings.Replace(webManifest, "app: web", "app: wbe", 1), "explain -f -").has(exitFindings, "app=wbe matches no running pod")
}

func TestExplainFileKnowsTheServiceThatARuleNames(t *testing.T) {
	s := newStandIn(t, 1)
	s.addPod("shop", "web-0", "node000", "10.1.0.1", "web")
	s.addPod("shop", "web-1", "node000", "10.1.0.2", "web")
	file := strings.Replace(webManifest, "  name: web", "  name: web\n  annotations: {ipvs-proxy/weights: \"service:next=10%\"}", 1)
	const slice = `---
{kind: EndpointSlice, metadata: {name: next-1, labels: {kubernetes.io/service-name: next}}, addressType: IPv4, endpoints: [{addresses: [10.1.0.2]}]}`
	runWith(t, s.kubeconfig, file+slice, "explain -f -").has(0, "web-1 (10.1.0.2:8080 on node000) gets 10%")
	s.forbids = func(resource, _ string) bool { return strings.Contains(resource, "endpointslices") }
	runWith(t, s.kubeconfig, file, "explain -f -").has(0, "The endpoints of the Service next").lacks("matches no endpoint")
}

func TestExplainFileGoesOnAfterAServiceWithABadName(t *testing.T) {
	s := newStandIn(t, 1)
	s.addPod("shop", "web-0", "node000", "10.1.0.1", "web")
	for _, metadata := range []string{`{name: "%NAME%"}`, `{name: web, namespace: a/b}`} {
		file := "apiVersion: v1\nkind: Service\nmetadata: " + metadata + "\n---\n" + webManifest
		runWith(t, s.kubeconfig, file, "explain -f -").has(exitError, "line 1", "is not the name of a", "web-0 (10.1.0.1:8080 on node000) gets 100%")
	}
}

func TestCtrlCEndsExplainFile(t *testing.T) {
	s := newStandIn(t, 1)
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	terminal, keyboard := io.Pipe()
	defer keyboard.Close()
	defer time.AfterFunc(time.Minute, func() { keyboard.Close() }).Stop() // only ends a test that has failed
	for _, stdin := range []io.Reader{terminal, strings.NewReader(webManifest)} {
		var out strings.Builder
		status := run(ctx, []string{"kubectl-ipvs", "--kubeconfig", s.kubeconfig, "explain", "-f", "-"}, stdin, &out, &out)
		printed{TB: t, stdout: out.String(), status: status}.has(exitError, "interrupted")
	}
}
