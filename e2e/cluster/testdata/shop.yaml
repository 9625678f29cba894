# The namespace of TestPlugin: a healthy Service with a canary, four Services with a fault each, and a developer's account.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: developer, namespace: shop}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: developer, namespace: shop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
- {kind: ServiceAccount, name: developer, namespace: shop}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-stable
  namespace: shop
  labels: {app: web}
spec:
  serviceAccountName: developer
  automountServiceAccountToken: false
  dnsPolicy: Default
  containers:
  - {name: web, image: "localhost/workload:test", args: [serve, stable], ports: [{containerPort: 8080}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-canary
  namespace: shop
  labels: {app: web}
spec:
  serviceAccountName: developer
  automountServiceAccountToken: false
  dnsPolicy: Default
  containers:
  - {name: web, image: "localhost/workload:test", args: [serve, canary], ports: [{containerPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
  annotations:
    ipvs-proxy/weights: pod:web-canary=20%
spec:
  clusterIP: 10.96.0.80
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
---
# The names of the faulty Services give no hint, so that only a diagnosis can match the test's patterns.
# The selector matches nothing.
apiVersion: v1
kind: Service
metadata: {name: cart, namespace: shop}
spec:
  clusterIP: 10.96.0.81
  selector: {app: wbe}
  ports: [{port: 80, targetPort: 8080}]
---
# The pods do not listen on the targetPort.
apiVersion: v1
kind: Service
metadata: {name: search, namespace: shop}
spec:
  clusterIP: 10.96.0.82
  selector: {app: web}
  ports: [{port: 80, targetPort: 8081}]
---
# The client is outside the source range. The test assigns the load-balancer IP.
apiVersion: v1
kind: Service
metadata: {name: admin, namespace: shop}
spec:
  type: LoadBalancer
  clusterIP: 10.96.0.83
  loadBalancerSourceRanges: [198.51.100.0/24]
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
---
# The policy is Local, and the only endpoint is on another node.
apiVersion: v1
kind: Service
metadata: {name: cache, namespace: shop}
spec:
  clusterIP: 10.96.0.84
  internalTrafficPolicy: Local
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: cache
  namespace: shop
  labels: {kubernetes.io/service-name: cache}
addressType: IPv4
ports: [{port: 8080}]
endpoints:
- {addresses: [10.244.1.9], nodeName: elsewhere}
