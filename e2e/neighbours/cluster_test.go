//go:build neighbours

package neighbours

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// A role is the label by which the NetworkPolicies select a pod.
type role string

const (
	server role = "server"
	// allowed may call the servers, and the servers admit it.
	allowed role = "allowed"
	// unwelcome may call the servers, but they do not admit it.
	unwelcome role = "unwelcome"
	// confined may call nobody, though the servers would admit it.
	confined role = "confined"
)

// A forwarding is the way in which a Service treats its external addresses.
type forwarding string

const (
	policyCluster forwarding = "cluster"
	policyLocal   forwarding = "local"
	directReturn  forwarding = "direct"
)

// A service is a dual-stack LoadBalancer Service with one endpoint.
type service struct {
	*rig.Service

	forwarding forwarding
	server     *rig.Host
	// entry is the node by which outside clients reach the load-balancer IP.
	entry *rig.Node
}

// A cluster is the rig's world with a pod of each role on each node, and a second outside client.
type cluster struct {
	*rig.Scenario

	t        *testing.T
	began    time.Time
	nodes    []*rig.Node
	pods     []*rig.Host
	roles    map[*rig.Host]role
	stranger *rig.Host
	services []service

	// enforced is set if an engine enforces the NetworkPolicies.
	enforced bool
	// cniMasquerades is set if the CNI masquerades a pod's traffic to other nodes' addresses.
	cniMasquerades bool
}

// begin writes the Pods and the Services. It starts no proxy.
func begin(t *testing.T) *cluster {
	s := rig.BeginAlone(t)
	c := &cluster{Scenario: s, t: t, began: time.Now(), nodes: []*rig.Node{s.Node1, s.Node2}, roles: map[*rig.Host]role{}}
	c.stranger = s.AddStranger()
	// No controller runs that would make the account, and the API server admits no Pod without it.
	s.ApplyObjects(object(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: default, name: default}}"))
	c.addPods(server, s.PodA, s.FarA)
	c.addPods(allowed, s.Client, s.FarClient)
	c.addPods(unwelcome, s.PodB, s.FarB)
	c.addPods(confined, s.AddPod("podC", s.Node1), s.AddPod("farC", s.Node2))
	for _, pod := range []*rig.Host{s.PodA, s.FarA} {
		for _, way := range []forwarding{policyCluster, policyLocal, directReturn} {
			c.addService(way, pod)
		}
	}
	return c
}

func (c *cluster) elapsed() time.Duration { return time.Since(c.began).Round(time.Second) }

func podName(pod *rig.Host) string { return strings.ToLower(pod.Name) }

func (c *cluster) addPods(r role, pods ...*rig.Host) {
	for _, pod := range pods {
		c.pods = append(c.pods, pod)
		c.roles[pod] = r
		node := pod.Node()
		c.ApplyObjects(&corev1.Pod{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: podName(pod), Labels: map[string]string{"role": string(r)}},
			Spec:       corev1.PodSpec{NodeName: node.Name, Containers: []corev1.Container{{Name: "main", Image: "never-pulled"}}},
			Status: corev1.PodStatus{
				Phase:  corev1.PodRunning,
				HostIP: node.Addrs.V4.String(),
				PodIP:  pod.Addrs.V4.String(),
				PodIPs: []corev1.PodIP{{IP: pod.Addrs.V4.String()}, {IP: pod.Addrs.V6.String()}},
			},
		})
	}
}

func (c *cluster) addService(way forwarding, pod *rig.Host) {
	svc := c.Service(fmt.Sprint(way, "-", podName(pod))).DualStack().AsLoadBalancer().WithEndpoints(rig.Ready(pod))
	entry := c.Node1
	switch way {
	case policyLocal:
		entry = pod.Node()
		healthPort := int32(32000 + len(c.services)) // a port of the API server's choice could be a later NodePort
		svc.With(func(object *corev1.Service) {
			object.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
			object.Spec.HealthCheckNodePort = healthPort
		})
	case directReturn:
		svc.Annotated("forwarding", "direct")
	}
	c.Apply(svc)
	c.services = append(c.services, service{svc, way, pod, entry})
}

func (c *cluster) outsiders() []*rig.Host { return []*rig.Host{c.Outside, c.stranger} }

// routeLoadBalancers sends the outside clients' traffic for each load-balancer IP to its entry node.
func (c *cluster) routeLoadBalancers() {
	for _, svc := range c.services {
		if svc.entry == c.Node1 {
			continue // the rig's routes lead there
		}
		address := svc.LoadBalancerIP().Addrs
		node := svc.entry.Addrs
		for _, client := range c.outsiders() {
			c.Run(client, "ip route add %s via %s; ip route add %s via %s", address.V4, node.V4, address.V6, node.V6)
		}
	}
}

// startProxies starts the proxy under test on both nodes at once.
func (c *cluster) startProxies(options ...rig.Option) {
	for _, node := range c.nodes {
		c.Launch(node, options...)
	}
	for _, node := range c.nodes {
		c.WaitReady(node)
	}
}

// The policies deny all but this: the pods that may call reach the servers and the NodePorts of
// the nodes, and the servers admit the pods that are welcome, Outside and Node1.
const (
	denyAll = `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: default, name: deny-all}
spec: {podSelector: {}, policyTypes: [Ingress, Egress]}`

	callServers = `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: default, name: call-servers}
spec:
  podSelector: {matchExpressions: [{key: role, operator: In, values: [allowed, unwelcome]}]}
  policyTypes: [Egress]
  egress:
  - to: [{podSelector: {matchLabels: {role: server}}}]
  - to: [%s]
    ports: [{protocol: TCP, port: 30000, endPort: 32767}, {protocol: UDP, port: 30000, endPort: 32767}]`

	admitClients = `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: default, name: admit-clients}
spec:
  podSelector: {matchLabels: {role: server}}
  policyTypes: [Ingress]
  ingress:
  - from: [{podSelector: {matchExpressions: [{key: role, operator: In, values: [allowed, confined]}]}}]
  - from: [%s]`
)

// enforcePolicies writes the NetworkPolicies. overlay is Node1's address on the CNI's overlay, if there is one.
func (c *cluster) enforcePolicies(overlay ...rig.Addrs) {
	c.enforced = true
	c.ApplyObjects(
		object(c.t, denyAll),
		object(c.t, fmt.Sprintf(callServers, ipBlocks(c.Node1.Addrs, c.Node2.Addrs))),
		object(c.t, fmt.Sprintf(admitClients, ipBlocks(append(overlay, c.Outside.Addrs, c.Node1.Addrs)...))))
}

// admits reports whether the policies let a server be reached from a host's own address.
func (c *cluster) admits(server, source *rig.Host) bool {
	switch source {
	case c.Outside, c.Node1.Host:
		return true
	case server.Node().Host:
		return true // Kubernetes lets a node reach its own pods
	default:
		return c.roles[source] == allowed || c.roles[source] == confined
	}
}

func ipBlocks(hosts ...rig.Addrs) string {
	var blocks []string
	for _, addrs := range hosts {
		for _, addr := range []netip.Addr{addrs.V4, addrs.V6} {
			blocks = append(blocks, fmt.Sprintf("{ipBlock: {cidr: %q}}", netip.PrefixFrom(addr, addr.BitLen())))
		}
	}
	return strings.Join(blocks, ", ")
}
