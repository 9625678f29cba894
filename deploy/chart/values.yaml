# If you set "enabled" to false, the chart installs nothing. A parent chart can use this value: "condition: ipvs-proxy.enabled".
# enabled: true

# The address at which the kubelets reach the API server. Do not give the API server's
# ClusterIP. That address works only after the proxy has started.
apiServer:
  # Required: an IP address, or a name that resolves without the cluster's DNS.
  # It must be in the server's certificate.
  host: ""
  port: 6443

# The chart of a release names the image of that release. The chart of a checkout names the image that "make image" builds.
image:
  repository: localhost/ipvs-proxy
  # A tag, or TAG@DIGEST.
  tag: dev
  # "sha256:" and 64 hex digits. The nodes then run exactly this image.
  # If you set "digest", the chart ignores any digest in "tag".
  digest: ""
  # If this is empty, Kubernetes chooses the policy.
  pullPolicy: ""
imagePullSecrets: []

# The proxy's KubeProxyConfiguration. A change is rolled out one node at a time.
config:
  apiVersion: kubeproxy.config.k8s.io/v1alpha1
  kind: KubeProxyConfiguration
  # The proxy always runs IPVS. If it replaces kube-proxy, give kube-proxy's mode here, to keep the defaults of that mode.
  mode: ipvs
  ipvs:
    # The node does not answer ARP requests for Service addresses. MetalLB and kube-vip need this setting.
    strictARP: true
  # -997 is the OOM score that the kubelet already gives this pod. A lower score needs CAP_SYS_RESOURCE.
  oomScoreAdj: -997
  # The address range of the pods. The proxy uses it to tell pods from outside clients.
  # clusterCIDR: 10.244.0.0/16

# Stop sending connections to endpoints that are Ready but do not answer.
outlierDetection: true

# The tunnel for direct server return: ipip or gue. If this is empty, no Service can use direct server return.
directForwarding: ""

# More flags, such as --service-metrics or --v=2. Some settings exist both as a flag and as a field
# under "config". For those, use the field, because the proxy ignores the flag.
extraArgs: []

# Serve /metrics on port 10249 of the node's own address.
# Only the cluster's nodes and pods may read it.
metricsOnNodeAddress: true

nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
- operator: Exists
priorityClassName: system-node-critical
podLabels: {}
podAnnotations: {}

# There is no memory limit, because memory grows with the cluster. If a limit killed the proxy, its node would keep using old endpoints.
resources:
  requests: {cpu: 50m, memory: 64Mi}

# The probes' timing. The probes use the address in config.healthzBindAddress.
readinessProbe:
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  enabled: true
  initialDelaySeconds: 60
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 10

# By default, one node is updated at a time. For a large cluster: {rollingUpdate: {maxUnavailable: 5%}}
updateStrategy: {}
minReadySeconds: 10

# These two need the Prometheus Operator. Give them the labels that your
# Prometheus selects, such as "release: kube-prometheus-stack".
podMonitor:
  enabled: false
  labels: {}
  # If this is empty, Prometheus uses its default interval.
  interval: ""
prometheusRule:
  enabled: false
  labels: {}
  # The web address of the folder that contains docs/. Each alert then links to its runbook there.
  # If this is empty, the link is the relative path docs/runbooks.md.
  docsURL: ""

# A ConfigMap for the sidecar of Grafana's chart.
dashboard:
  enabled: false
  # A namespace that the sidecar searches. The default is the namespace of the Helm release.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
