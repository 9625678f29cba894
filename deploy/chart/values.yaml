# The address at which the kubelets reach the API server. Its ClusterIP will not
# do: that works only once the proxy has read it from the API server.
apiServer:
  # Required: an IP address, or a name that resolves without the cluster's DNS.
  # It must be in the server's certificate.
  host: ""
  port: 6443

# No image is published; "make image" builds this one.
image:
  repository: localhost/ipvs-proxy
  tag: dev
  # Empty leaves it to Kubernetes.
  pullPolicy: ""
imagePullSecrets: []

# The proxy's KubeProxyConfiguration. A change rolls out node by node.
config:
  apiVersion: kubeproxy.config.k8s.io/v1alpha1
  kind: KubeProxyConfiguration
  # The proxy always runs IPVS. When it replaces a kube-proxy, name that one's mode to keep its defaults.
  mode: ipvs
  ipvs:
    # The node answers no ARP for Service addresses, which MetalLB and kube-vip need.
    strictARP: true
  # What the kubelet gives a system-node-critical pod. A lower score needs CAP_SYS_RESOURCE.
  oomScoreAdj: -997
  # The pods' range. With it, traffic to a ClusterIP from elsewhere is masqueraded.
  # clusterCIDR: 10.244.0.0/16

# Eject endpoints that are Ready and do not answer.
outlierDetection: true

# Allow direct server return for the Services that ask for it, by the tunnel ipip or gue. Empty forbids it.
directForwarding: ""

# More flags, such as --service-metrics or --v=2. Those that have a field in
# the configuration are ignored: set the field.
extraArgs: []

# Serve /metrics, and no other route, on port 10249 of the node's own address.
# Only the cluster's nodes and pods are answered.
metricsOnNodeAddress: true

nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
- operator: Exists
priorityClassName: system-node-critical
podLabels: {}
podAnnotations: {}

# No limits: memory grows with the cluster, and a dead proxy leaves stale endpoints.
resources:
  requests: {cpu: 50m, memory: 64Mi}

# The probes' timing. Their address follows config.healthzBindAddress.
readinessProbe:
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  enabled: true
  initialDelaySeconds: 60
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 10

# Empty rolls one node at a time. For a large cluster: {rollingUpdate: {maxUnavailable: 5%}}
updateStrategy: {}
minReadySeconds: 10

# These two need the Prometheus Operator. Give them the labels that your
# Prometheus selects, such as "release: kube-prometheus-stack".
podMonitor:
  enabled: false
  labels: {}
  # Empty leaves it to Prometheus.
  interval: ""
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for the sidecar of Grafana's chart.
dashboard:
  enabled: false
  # One that the sidecar searches. Empty is the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
