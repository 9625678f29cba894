kind: Node
metadata: {name: node1, labels: {edge: "yes"}}
status: {addresses: [{type: InternalIP, address: 192.168.0.1}]}
---
kind: Service
metadata:
  name: web
  annotations: {ipvs-proxy/weights: "service:next=10%"}
spec: {clusterIP: 10.96.0.10, ports: [{name: http, port: 80}]}
---
kind: EndpointSlice
metadata: {name: web-1, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
- {addresses: [10.244.2.1], nodeName: node2, targetRef: {kind: Pod, name: web-1}}
- {addresses: [10.244.2.2], nodeName: node2, targetRef: {kind: Pod, name: web-2}}
- {addresses: [10.244.2.3], nodeName: node2, targetRef: {kind: Pod, name: web-next}}
---
kind: EndpointSlice
metadata: {name: next-1, labels: {kubernetes.io/service-name: next}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
- {addresses: [10.244.2.3], nodeName: node2, targetRef: {kind: Pod, name: web-next}}
---
kind: Service
metadata:
  name: media
  annotations: {ipvs-proxy/port-ranges: "udp/10000-20000"}
spec: {clusterIP: 10.96.0.20, sessionAffinity: ClientIP, ports: [{name: sip, port: 5060}]}
---
kind: EndpointSlice
metadata: {name: media-1, labels: {kubernetes.io/service-name: media}}
addressType: IPv4
ports: [{name: sip, port: 5080}]
endpoints:
- {addresses: [10.244.2.5], nodeName: node2, targetRef: {kind: Pod, name: media-1}}
---
kind: Service
metadata:
  name: all
  annotations:
    ipvs-proxy/scheduler: mh
    ipvs-proxy/scheduler-flags: mh-port
    ipvs-proxy/weights: "pod:all-1=25%"
    ipvs-proxy/slow-start: 1m
    ipvs-proxy/drain-timeout: 0s
    ipvs-proxy/outlier-detection: "false"
    ipvs-proxy/forwarding: direct
    ipvs-proxy/endpoint-metrics: "true"
    ipvs-proxy/port-ranges: "tcp/5000-5010"
    ipvs-proxy/udp-per-packet: "true"
    ipvs-proxy/offload: "true"
    ipvs-proxy/source-ranges: 198.51.100.0/24
    ipvs-proxy/node-selector: "edge in (yes), !spot"
    ipvs-proxy/ping: "true"
spec: {clusterIP: 10.96.0.30, externalIPs: [203.0.113.1], ports: [{name: log, port: 514, protocol: UDP}]}
---
kind: EndpointSlice
metadata: {name: all-1, labels: {kubernetes.io/service-name: all}}
addressType: IPv4
ports: [{name: log, port: 514, protocol: UDP}]
endpoints:
- {addresses: [10.244.2.7], nodeName: node2, targetRef: {kind: Pod, name: all-1}}
- {addresses: [10.244.2.8], nodeName: node2, targetRef: {kind: Pod, name: all-2}}
