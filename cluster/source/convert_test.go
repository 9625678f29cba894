package source

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

const notUnicast = " is an unspecified, loopback, link-local, multicast or broadcast address"

func TestConvertService(t *testing.T) {
	const everything = `clusterIP: 10.0.0.1, ports: [{port: 80, nodePort: 30080}], externalTrafficPolicy: Local,
  healthCheckNodePort: 31000, loadBalancerSourceRanges: [10.1.0.0/16]}
status: {loadBalancer: {ingress: [{ip: 192.0.2.1}, {hostname: lb}, {ip: 192.0.2.2, ipMode: Proxy}]}}`
	one := ips("10.0.0.1")
	port := []cluster.ServicePort{{Port: 80, Protocol: ipvs.TCP}}
	nodePort := []cluster.ServicePort{{Port: 80, NodePort: 30080, Protocol: ipvs.TCP}}

	for name, tc := range map[string]struct {
		yaml string
		want cluster.Service
	}{
		"headless":      {`spec: {clusterIP: None, ports: [{port: 80}]}`, cluster.Service{Skip: cluster.SkipHeadless}},
		"external name": {`spec: {type: ExternalName}`, cluster.Service{Skip: cluster.SkipExternalName}},
		"other proxy":   {`metadata: {labels: {service.kubernetes.io/service-proxy-name: ""}}`, cluster.Service{Skip: cluster.SkipOtherProxy}},
		"identity": {
			`{metadata: {namespace: default, name: web, uid: u, creationTimestamp: "1970-01-01T00:01:00Z"}, spec: {clusterIP: 10.0.0.1}}`,
			cluster.Service{Name: web, UID: "u", Created: 60, ClusterIPs: one},
		},
		"ClusterIP ignores the external fields": {`spec: {` + everything, cluster.Service{ClusterIPs: one, Ports: port}},
		"external IPs bring the external policy": {
			`spec: {externalIPs: [192.0.2.9], ` + everything,
			cluster.Service{ClusterIPs: one, Ports: port, ExternalIPs: ips("192.0.2.9"), ExternalLocal: true},
		},
		"NodePort ignores the balancer's fields": {`spec: {type: NodePort, ` + everything, cluster.Service{ClusterIPs: one, Ports: nodePort, ExternalLocal: true}},
		"LoadBalancer": {`spec: {type: LoadBalancer, ` + everything, cluster.Service{
			ClusterIPs: one, Ports: nodePort, ExternalLocal: true, HealthCheckPort: 31000,
			Ingress:      []cluster.Ingress{{Addr: ip("192.0.2.1")}, {Addr: ip("192.0.2.2"), Proxied: true}},
			SourceRanges: []netip.Prefix{cidr("10.1.0.0/16")},
		}},
		"dual stack, internal policy": {
			`spec: {clusterIPs: ["fd00::1", 10.0.0.1], internalTrafficPolicy: Local}`,
			cluster.Service{ClusterIPs: ips("fd00::1", "10.0.0.1"), InternalLocal: true},
		},
		"old spellings of addresses": {
			`spec: {clusterIP: "010.000.000.001", externalIPs: ["::ffff:192.0.2.9", 192.0.2.9]}`,
			cluster.Service{ClusterIPs: one, ExternalIPs: ips("192.0.2.9")},
		},
		"default affinity": {`spec: {clusterIP: 10.0.0.1, sessionAffinity: ClientIP}`, cluster.Service{ClusterIPs: one, AffinitySeconds: 10800}},
		"affinity timeout": {
			`spec: {clusterIP: 10.0.0.1, sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 5}}}`,
			cluster.Service{ClusterIPs: one, AffinitySeconds: 5},
		},
		"source ranges are trimmed, masked and unmapped": {
			`spec: {type: LoadBalancer, clusterIP: 10.0.0.1, loadBalancerSourceRanges: [" 10.1.2.3/16 ", "::ffff:10.2.0.0/112", "::/0"]}`,
			cluster.Service{ClusterIPs: one, SourceRanges: []netip.Prefix{cidr("10.1.0.0/16"), cidr("10.2.0.0/16"), cidr("::/0")}},
		},
		"bad source range closes its family": {
			`spec: {type: LoadBalancer, clusterIP: 10.0.0.1, loadBalancerSourceRanges: [10.1.0.0/33]}`,
			cluster.Service{ClusterIPs: one, SourceRanges: []netip.Prefix{cluster.NoSource4}, Problems: []string{`source range "10.1.0.0/33" is not a CIDR`}},
		},
		"source range of no family closes both": {
			`spec: {type: LoadBalancer, clusterIP: 10.0.0.1, loadBalancerSourceRanges: [office]}`,
			cluster.Service{ClusterIPs: one, SourceRanges: []netip.Prefix{cluster.NoSource4, cluster.NoSource6}, Problems: []string{`source range "office" is not a CIDR`}},
		},
		"bad addresses cost only themselves": {
			`spec: {clusterIPs: [10.0.0.1, 10.0.0.2], externalIPs: ["a\nb", "fd00::1%eth0", 0.0.0.0, "::1", 169.254.0.1, 224.0.0.1, 192.0.2.9]}`,
			cluster.Service{ClusterIPs: one, ExternalIPs: ips("192.0.2.9"), Problems: []string{
				`clusterIP "10.0.0.2" is ignored: the Service already has a ClusterIP of that IP family`,
				`external IP "a\nb" is not an IP address`, `external IP "fd00::1%eth0" is not an IP address`,
				`external IP "0.0.0.0"` + notUnicast, `external IP "::1"` + notUnicast,
				`external IP "169.254.0.1"` + notUnicast, `external IP "224.0.0.1"` + notUnicast,
			}},
		},
		"bad ports cost only themselves": {
			`spec: {type: NodePort, clusterIP: 10.0.0.1, ports: [{port: 65616}, {port: 1, protocol: HTTP},
  {port: 80, nodePort: -1}, {port: 80}, {name: u, port: 80, protocol: UDP}]}`,
			cluster.Service{ClusterIPs: one, Ports: []cluster.ServicePort{port[0], {Name: "u", Port: 80, Protocol: ipvs.UDP}}, Problems: []string{
				"port 65616 is not between 1 and 65535", `protocol "HTTP" is not TCP, UDP or SCTP`,
				"nodePort -1 is not between 1 and 65535", "port 80/TCP is listed twice",
			}},
		},
		"misspelt policy": {
			`spec: {clusterIP: 10.0.0.1, internalTrafficPolicy: local}`,
			cluster.Service{ClusterIPs: one, Problems: []string{`internalTrafficPolicy "local" is not Cluster or Local`}},
		},
		"no clusterIP": {`spec: {}`, cluster.Service{Problems: []string{"there is no clusterIP, and only an API server can allocate one: set spec.clusterIP"}}},
	} {
		t.Run(name, func(t *testing.T) {
			check(t, &tc.want, new(converter).service(fromYAML[corev1.Service](t, tc.yaml)))
		})
	}
}

func TestConvertSlice(t *testing.T) {
	const owned = "metadata: {labels: {kubernetes.io/service-name: web}}\n"
	ready := []cluster.Endpoint{{Addr: ip("10.1.0.1"), Ready: true, Serving: true}}

	for name, tc := range map[string]struct {
		yaml string
		want *cluster.Slice
	}{
		"no label": {`addressType: IPv4`, nil},
		"FQDN":     {owned + `addressType: FQDN`, nil},
		"defaults, first address, nil port": {
			owned + "ports: [{name: all}, {port: 80}, {name: s, port: 9, protocol: SCTP}]\nendpoints: [{addresses: [10.1.0.1, 10.1.0.2], hints: {}}]",
			&cluster.Slice{Service: "web", Ports: []cluster.SlicePort{{Port: 80, Protocol: ipvs.TCP}, {Name: "s", Port: 9, Protocol: ipvs.SCTP}}, Endpoints: ready},
		},
		"every field of an endpoint": {
			owned + `endpoints: [{addresses: ["fd00::1"], nodeName: n1, zone: a, targetRef: {kind: Pod, name: p},
  conditions: {ready: false, serving: false, terminating: true}, hints: {forZones: [{name: b}], forNodes: [{name: n2}]}}]`,
			&cluster.Slice{Service: "web", Endpoints: []cluster.Endpoint{{
				Addr: ip("fd00::1"), Pod: "p", Node: "n1", Zone: "a", Terminating: true,
				Hints: &cluster.Hints{Zones: []string{"b"}, Nodes: []string{"n2"}},
			}}},
		},
		"an absent serving follows ready, unless the endpoint terminates": {
			owned + `endpoints: [{addresses: [10.1.0.1], conditions: {ready: false}}, {addresses: [10.1.0.2], conditions: {ready: false, terminating: true}},
  {addresses: [10.1.0.3], conditions: {ready: false, serving: true}}]`,
			&cluster.Slice{Service: "web", Endpoints: []cluster.Endpoint{
				{Addr: ip("10.1.0.1")}, {Addr: ip("10.1.0.2"), Serving: true, Terminating: true}, {Addr: ip("10.1.0.3"), Serving: true},
			}},
		},
		"trigger time": {
			`metadata: {labels: {kubernetes.io/service-name: web}, annotations: {endpoints.kubernetes.io/last-change-trigger-time: "1970-01-01T00:01:00Z"}}`,
			&cluster.Slice{Service: "web", Triggered: time.Unix(60, 0)},
		},
		"bad endpoints cost only themselves": {
			owned + "addressType: IPv4\n" + `endpoints: [{}, {addresses: ["fd00::1"]}, {addresses: [127.0.0.1]}, {addresses: [10.1.0.1]}]`,
			&cluster.Slice{Service: "web", Endpoints: ready, Problems: []string{
				"an endpoint has no address", `endpoint "fd00::1" is not an IPv4 address`, `endpoint "127.0.0.1"` + notUnicast,
			}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			check(t, tc.want, new(converter).slice(fromYAML[discoveryv1.EndpointSlice](t, tc.yaml)))
		})
	}
}

func TestConvertNode(t *testing.T) {
	for name, tc := range map[string]struct {
		yaml string
		want cluster.Node
	}{
		"internal addresses come first": {
			`status: {addresses: [{type: ExternalIP, address: 192.0.2.1}, {type: Hostname, address: h}, {type: InternalIP, address: x}, {type: InternalIP, address: 10.0.0.1}]}`,
			cluster.Node{Addrs: ips("10.0.0.1", "192.0.2.1"), Problems: []string{`InternalIP "x" is not the IP address of a host`}},
		},
		"kubelet's port": {`status: {daemonEndpoints: {kubeletEndpoint: {Port: 10250}}}`, cluster.Node{KubeletPort: 10250}},
		"zone":           {`metadata: {labels: {topology.kubernetes.io/zone: a}}`, cluster.Node{Zone: "a", Labels: map[string]string{corev1.LabelTopologyZone: "a"}}},
		"single podCIDR": {`spec: {podCIDR: 10.1.0.0/24}`, cluster.Node{PodCIDRs: []netip.Prefix{cidr("10.1.0.0/24")}}},
		"being deleted":  {`metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`, cluster.Node{Leaving: true}},
		"scaled down":    {`spec: {taints: [{key: ToBeDeletedByClusterAutoscaler}]}`, cluster.Node{Leaving: true}},
		"other taint":    {`spec: {taints: [{key: gpu}]}`, cluster.Node{}},
	} {
		t.Run(name, func(t *testing.T) { check(t, &tc.want, convertNode(fromYAML[corev1.Node](t, tc.yaml))) })
	}
}

func TestConvertLeavesOutWhatIsGatedOff(t *testing.T) {
	c := &converter{ignore: Ignore{ExternalIPs: true, NodeHints: true}}
	check(t, &cluster.Service{
		ClusterIPs: ips("10.0.0.1"), Ingress: []cluster.Ingress{{Addr: ip("192.0.2.1")}},
		Problems: []string{"externalIPs are ignored, because the proxy's feature gate AllowServiceExternalIPs is false"},
	}, c.service(fromYAML[corev1.Service](t,
		`{spec: {type: LoadBalancer, clusterIP: 10.0.0.1, externalIPs: [192.0.2.9]}, status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}}`)))
	check(t, &cluster.Hints{Zones: []string{"b"}}, c.hints(fromYAML[discoveryv1.EndpointHints](t, `{forZones: [{name: b}], forNodes: [{name: n2}]}`)))
	check(t, nil, c.hints(fromYAML[discoveryv1.EndpointHints](t, `{forNodes: [{name: n2}]}`)))
}

func TestProblemsOfOneObjectAreFewAndShort(t *testing.T) {
	long := strings.Repeat("x", 10_000)
	got := new(converter).service(&corev1.Service{Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, ClusterIP: long, SessionAffinity: corev1.ServiceAffinity(long),
		LoadBalancerSourceRanges: append(slices.Repeat([]string{long + "."}, 100), "::/129"),
	}})
	if size := len(strings.Join(got.Problems, "")); len(got.Problems) > 20 || size > 4000 {
		t.Fatalf("%d problems take %d bytes", len(got.Problems), size)
	}
	check(t, "more values are not valid, and are not listed", got.Problems[len(got.Problems)-1])
	check(t, []netip.Prefix{cluster.NoSource4, cluster.NoSource6}, got.SourceRanges)
}

// The time for each item should not depend on the size.
func BenchmarkConvertLargeService(b *testing.B) {
	for _, size := range []int{300, 30_000} {
		in := &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, ClusterIP: "10.0.0.1"}}
		for i := range size {
			addr := fmt.Sprintf("10.1.%d.%d", i>>8, i&255)
			in.Spec.Ports = append(in.Spec.Ports, corev1.ServicePort{Port: int32(i + 1)})
			in.Spec.ExternalIPs = append(in.Spec.ExternalIPs, addr)
			in.Spec.LoadBalancerSourceRanges = append(in.Spec.LoadBalancerSourceRanges, addr+"/32")
			in.Status.LoadBalancer.Ingress = append(in.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: addr})
		}
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				new(converter).service(in)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*size), "ns/item")
		})
	}
}
