# Generated from deploy/chart.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ipvs-proxy
  namespace: kube-system
  labels:
    app.kubernetes.io/name: ipvs-proxy
spec:
  # Prometheus alerting rules. Load this file with rule_files, or put its content under the spec of a PrometheusRule.
  # Each alert has a runbook in docs/runbooks.md. The metrics are described in docs/metrics.md.
  groups:
    - name: ipvs-proxy
      rules:
        # This alert and the next find the proxy by its Prometheus job. The job is kube-proxy if the DaemonSet kube-proxy runs our image.
        # That job can also contain pods of the real kube-proxy, which by default cannot be scraped.
        # So in that job, the alert ignores a pod that is Ready and has not served our metrics within a day.
        - alert: IPVSProxyDown
          expr: >-
            up{job="ipvs-proxy"} == 0
            or (
              up{job="kube-proxy"} == 0
              unless on (namespace, pod) (
                kube_pod_status_ready{condition="true"} == 1
                unless on (namespace, pod) last_over_time(ipvs_proxy_build_info[1d])
              )
            )
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The proxy on {{ $labels.instance }} does not answer Prometheus.
            description: While the proxy is not running, the node keeps forwarding traffic, but misses all changes to Services and endpoints. Check the proxy's pod and log.
            runbook_url: docs/runbooks.md#ipvsproxydown
        # Needs kube-state-metrics, and the label "node" on our targets.
        # The alert also fires for a node that is not Ready, because its network plugin may be waiting for the API server's ClusterIP.
        # The alert ignores a node that has a Ready pod of the DaemonSet kube-proxy. That is normal during a migration.
        - alert: IPVSProxyMissingFromNode
          expr: >-
            max by (node) (kube_node_info{os_image!~"Windows.*"})
            unless on (node) up{job=~"ipvs-proxy|kube-proxy"}
            unless on (node) (kube_pod_info{created_by_name="kube-proxy"} and on (namespace, pod) kube_pod_status_ready{condition="true"} == 1)
            and on () up{job=~"ipvs-proxy|kube-proxy", node!=""}
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: Prometheus finds no proxy on the node {{ $labels.node }}.
            description: On this node, Services do not work or are not updated. Check the DaemonSet's node selector, tolerations and Events.
            runbook_url: docs/runbooks.md#ipvsproxymissingfromnode
        - alert: IPVSProxyAbsent
          expr: absent(ipvs_proxy_build_info)
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: Prometheus has no metrics from any proxy.
            description: Either no proxy is running, or Prometheus does not scrape the proxies. Check the DaemonSet first, and then the targets in Prometheus.
            runbook_url: docs/runbooks.md#ipvsproxyabsent
        - alert: IPVSProxyStale
          expr: kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds - kubeproxy_sync_proxy_rules_last_timestamp_seconds > 60
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The proxy on {{ $labels.instance }} is not writing changes to the kernel.
            description: The node may send traffic to pods that are gone, and new Services may not work on the node. Look for kernel errors in the proxy's log.
            runbook_url: docs/runbooks.md#ipvsproxystale
        - alert: IPVSProxyViewStale
          expr: ipvs_proxy_view_age_seconds >= 60
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: The proxy on {{ $labels.instance }} has lost contact with the API server.
            description: The proxy has received no changes to Services or endpoints for {{ $value | humanizeDuration }}. The proxy's log gives the cause. Run "kubectl ipvs status" to list all affected nodes.
            runbook_url: docs/runbooks.md#ipvsproxyviewstale
        # Counts the series that are new or have changed in the last two minutes.
        # rate() would miss a new series, because its first value is already above 0.
        # Reasons such as source_range are left out, because scanners and stray packets cause them all day.
        - alert: IPVSProxyServiceRejectsClients
          expr: >-
            count by (service_namespace, name) (
              ipvs_proxy_rejected_packets_total{reason=~"no_endpoint|refused_by_endpoint|not_programmed"} > 0
              unless ipvs_proxy_rejected_packets_total == ipvs_proxy_rejected_packets_total offset 2m
            )
          for: 3m
          labels: {severity: warning}
          annotations:
            summary: 'Connections to {{ if $labels.name }}the Service {{ $labels.service_namespace }}/{{ $labels.name }}{{ else }}one or more Services{{ end }} are being rejected.'
            description: 'Run "kubectl ipvs rejected {{ if $labels.name }}-n {{ $labels.service_namespace }} {{ $labels.name }}{{ else }}-A{{ end }}" to list the clients and the reason.'
            runbook_url: docs/runbooks.md#ipvsproxyservicerejectsclients
        # The severity is only info, because these drops can be normal. For example, a load balancer may probe
        # the NodePort of a Service with a Local policy on nodes that have no endpoint.
        - alert: IPVSProxyServiceRejectsClients
          expr: >-
            count by (service_namespace, name) (
              ipvs_proxy_rejected_packets_total{reason="no_local_endpoint"} > 0
              unless ipvs_proxy_rejected_packets_total == ipvs_proxy_rejected_packets_total offset 2m
            )
          for: 3m
          labels: {severity: info}
          annotations:
            summary: 'Connections to {{ if $labels.name }}the Service {{ $labels.service_namespace }}/{{ $labels.name }}{{ else }}one or more Services{{ end }} are being rejected.'
            description: 'Run "kubectl ipvs rejected {{ if $labels.name }}-n {{ $labels.service_namespace }} {{ $labels.name }}{{ else }}-A{{ end }}" to list the clients and the reason.'
            runbook_url: docs/runbooks.md#ipvsproxyservicerejectsclients
        - alert: IPVSProxyNeverSynced
          expr: ipvs_proxy_build_info unless on (job, instance) kubeproxy_sync_proxy_rules_last_timestamp_seconds
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: The proxy on {{ $labels.instance }} has not completed its first sync.
            description: On this node, Services do not work or are not updated. The log says what the proxy is waiting for. Also run "ipvs-proxy check" in the proxy's pod.
            runbook_url: docs/runbooks.md#ipvsproxyneversynced
        - alert: IPVSProxyConfigRefused
          expr: ipvs_proxy_config_refused > 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: The proxy on {{ $labels.instance }} has refused a change to its configuration file.
            description: The proxy still runs with the old configuration, but will fail if it restarts. The proxy's log and the Node's Events say what is wrong.
            runbook_url: docs/runbooks.md#ipvsproxyconfigrefused
        - alert: IPVSProxyKernelFailures
          expr: rate(ipvs_proxy_kernel_failures_total[5m]) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The kernel keeps refusing {{ $labels.part }} requests on {{ $labels.instance }}.
            description: Some Services may not work on this node. Run "kubectl ipvs status" to list the failed writes, and read the proxy's log.
            runbook_url: docs/runbooks.md#ipvsproxykernelfailures
        - alert: IPVSProxyRepeatedRepairs
          expr: rate(ipvs_proxy_repairs_total[10m]) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Another program keeps changing the proxy's kernel state ({{ $labels.part }}) on {{ $labels.instance }}.
            description: The proxy repairs each change, but connections can fail until the repair is done. Look for a kube-proxy that still runs, or a firewall manager that flushes rules.
            runbook_url: docs/runbooks.md#ipvsproxyrepeatedrepairs
        # Kubernetes notices a dead node within about a minute. An ejection that lasts 5 minutes is a fault that Kubernetes does not see.
        - alert: IPVSProxyEndpointsEjected
          expr: sum without (service_namespace, name) (ipvs_proxy_ejected_endpoints) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The proxy on {{ $labels.instance }} has ejected ready endpoints that do not answer.
            description: The node sends new connections to the remaining endpoints. To find the ejected pods, list the Events with the reason EndpointEjected.
            runbook_url: docs/runbooks.md#ipvsproxyendpointsejected
        - alert: IPVSProxyEndpointsUnreachable
          expr: ipvs_proxy_outlier_detection_suspended > 0
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: The node {{ $labels.instance }} cannot reach most endpoints of several Services.
            description: The fault is probably on this node, so the proxy does not eject these endpoints. Check the node's network, and the NetworkPolicies that apply to its pods.
            runbook_url: docs/runbooks.md#ipvsproxyendpointsunreachable
        - alert: IPVSProxySlowProgramming
          expr: histogram_quantile(0.99, sum by (job, le) (rate(kubeproxy_network_programming_duration_seconds_bucket[10m]))) > 10
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Endpoint changes take over 10 s to reach the kernel.
            description: More than 1% of the changes are this slow. The cause can be a slow proxy, a slow control plane, or a wrong clock on a node or in the control plane.
            runbook_url: docs/runbooks.md#ipvsproxyslowprogramming
        - alert: IPVSProxyAPIErrors
          expr: >-
            sum by (job, instance) (rate(rest_client_requests_total{method="GET", code=~"<error>|401|403|5.."}[5m])) > 0
            and on (job, instance) ipvs_proxy_build_info
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The proxy on {{ $labels.instance }} keeps failing to read from the API server.
            description: The node keeps forwarding traffic, but may miss changes to Services and endpoints. The proxy's log gives the error.
            runbook_url: docs/runbooks.md#ipvsproxyapierrors
