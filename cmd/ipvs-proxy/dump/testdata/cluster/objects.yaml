kind: Node
metadata: {name: node1, labels: {topology.kubernetes.io/zone: a}}
status: {addresses: [{type: InternalIP, address: 192.168.0.1}]}
---
kind: Node
metadata: {name: node2}
status: {addresses: [{type: InternalIP, address: 192.168.0.2}]}
---
kind: Service
metadata:
  name: web
  annotations: {ipvs-proxy/weights: "pod:web-canary=10,pod:web-off=0", ipvs-proxy/slow-start: 1m, ipvs-proxy/drain-timeout: 5m}
spec: {clusterIP: 10.96.0.10, ports: [{name: http, port: 80}]}
---
kind: EndpointSlice
metadata: {name: web-1, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
- {addresses: [10.244.1.1], nodeName: node1, targetRef: {kind: Pod, name: web-1}}
- {addresses: [10.244.2.2], nodeName: node2, targetRef: {kind: Pod, name: web-2}}
- {addresses: [10.244.2.3], nodeName: node2, targetRef: {kind: Pod, name: web-canary}}
- {addresses: [10.244.2.4], nodeName: node2, targetRef: {kind: Pod, name: web-old}, conditions: {ready: false, terminating: true}}
- {addresses: [10.244.2.5], nodeName: node2, targetRef: {kind: Pod, name: web-sick}, conditions: {ready: false, serving: false}}
- {addresses: [10.244.2.6], nodeName: node2, targetRef: {kind: Pod, name: web-off}}
---
kind: EndpointSlice
metadata: {name: web-2, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: www, port: 8080}]
endpoints: [{addresses: [10.244.2.7], targetRef: {kind: Pod, name: "web-\e[31m\t\u202e\u009b\nforged"}}]
---
kind: Service
metadata: {name: ingress, namespace: edge, annotations: {ipvs-proxy/scheduler: mh, ipvs-proxy/slow-start: soon}}
spec:
  type: LoadBalancer
  clusterIP: 10.96.0.20
  ports: [{port: 443, nodePort: 30443}]
  externalTrafficPolicy: Local
  externalIPs: [192.168.0.2, "2001:db8::1"]
  loadBalancerSourceRanges: [198.51.100.0/24, 10.244.0.0/16]
  sessionAffinity: ClientIP
status: {loadBalancer: {ingress: [{ip: 203.0.113.1}, {ip: 203.0.113.2, ipMode: Proxy}]}}
---
kind: EndpointSlice
metadata: {name: ingress-1, namespace: edge, labels: {kubernetes.io/service-name: ingress}}
addressType: IPv4
ports: [{port: 8443}]
endpoints:
- {addresses: [10.244.2.8], nodeName: node2, hints: {forZones: [{name: a}]}}
- {addresses: [10.244.2.9], nodeName: node2, hints: {forZones: [{name: b}]}}
---
kind: Service
metadata: {name: rival, namespace: edge}
spec: {clusterIP: 10.96.0.30, externalIPs: [10.96.0.10], ports: [{port: 80}]}
---
kind: Service
metadata: {name: headless, namespace: edge}
spec: {clusterIP: None}
---
kind: Service
metadata: {name: dns, namespace: kube-system}
spec: {clusterIP: "fd00:96::a", ports: [{name: dns, port: 53, protocol: UDP}]}
---
kind: EndpointSlice
metadata: {name: dns-1, namespace: kube-system, labels: {kubernetes.io/service-name: dns}}
addressType: IPv6
ports: [{name: dns, port: 53, protocol: UDP}]
endpoints: [{addresses: ["fd00:244::1"], nodeName: node1, targetRef: {kind: Pod, name: "dns-\e[31m\t\u202e\u009b\nforged"}, conditions: {ready: false, terminating: true}}]
