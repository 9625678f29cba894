# Generated from deploy/chart.
# Prometheus alerting rules. Load the file with rule_files, or put its content
# under the spec of a PrometheusRule. docs/metrics.md describes the metrics.
groups:
  - name: ipvs-proxy
    rules:
      # These two know the proxy by its job, which is kube-proxy where that DaemonSet runs our image.
      # That job also has the pods of the real kube-proxy, which by default cannot be scraped. So
      # one of its pods does not count if kube-state-metrics calls it Ready, unless it has lately served our metrics.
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
          description: If it is dead, the node sends traffic by an old view of the cluster. Look at its pod and its log.
      # Needs kube-state-metrics, and the label node on our targets. A node that is not Ready
      # counts too: its network plugin may be waiting for the API server's ClusterIP.
      # A node with a Ready pod of kube-proxy's DaemonSet does not count, as during the switch.
      - alert: IPVSProxyMissingFromNode
        expr: >-
          max by (node) (kube_node_info{os_image!~"Windows.*"})
          unless on (node) up{job=~"ipvs-proxy|kube-proxy"}
          unless on (node) (kube_pod_info{created_by_name="kube-proxy"} and on (namespace, pod) kube_pod_status_ready{condition="true"} == 1)
          and on () up{job=~"ipvs-proxy|kube-proxy", node!=""}
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Prometheus finds no proxy on {{ $labels.node }}.
          description: Services do not work there, or follow no changes. Check the DaemonSet's node selector, tolerations and Events.
      - alert: IPVSProxyAbsent
        expr: absent(ipvs_proxy_build_info)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Prometheus has the metrics of no proxy at all.
          description: The DaemonSet is gone, all its pods are dead, or Prometheus does not scrape them.
      - alert: IPVSProxyStale
        expr: kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds - kubeproxy_sync_proxy_rules_last_timestamp_seconds > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Changes wait for a sync on {{ $labels.instance }}.
          description: The node sends traffic by an old view of the cluster. Its log names what the kernel refuses.
      - alert: IPVSProxyViewStale
        expr: ipvs_proxy_view_age_seconds >= 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The proxy on {{ $labels.instance }} has lost contact with the API server.
          description: Its view of the cluster is {{ $value | humanizeDuration }} old, and it follows no changes. Its log says why, and "kubectl ipvs status" lists all such nodes.
      # Counts the series that are new or have changed in two minutes. rate() would miss the new ones, which first
      # appear above 0. The other reasons are left out, because scanners and stray packets cause them all day.
      - alert: IPVSProxyServiceRejectsClients
        expr: >-
          count by (service_namespace, name) (
            ipvs_proxy_rejected_packets_total{reason=~"no_endpoint|refused_by_endpoint|not_programmed"} > 0
            unless ipvs_proxy_rejected_packets_total == ipvs_proxy_rejected_packets_total offset 2m
          )
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: '{{ if $labels.name }}The Service {{ $labels.service_namespace }}/{{ $labels.name }}{{ else }}A Service that the metrics do not name{{ end }} rejects its clients.'
          description: '"kubectl ipvs rejected {{ if $labels.name }}-n {{ $labels.service_namespace }} {{ $labels.name }}{{ else }}-A{{ end }}" names the clients and the reason.'
      # A load balancer that probes the NodePort of a Service with a Local policy is dropped by design, so this only informs.
      - alert: IPVSProxyServiceRejectsClients
        expr: >-
          count by (service_namespace, name) (
            ipvs_proxy_rejected_packets_total{reason="no_local_endpoint"} > 0
            unless ipvs_proxy_rejected_packets_total == ipvs_proxy_rejected_packets_total offset 2m
          )
        for: 3m
        labels: {severity: info}
        annotations:
          summary: '{{ if $labels.name }}The Service {{ $labels.service_namespace }}/{{ $labels.name }}{{ else }}A Service that the metrics do not name{{ end }} rejects its clients.'
          description: '"kubectl ipvs rejected {{ if $labels.name }}-n {{ $labels.service_namespace }} {{ $labels.name }}{{ else }}-A{{ end }}" names the clients and the reason.'
      - alert: IPVSProxyNeverSynced
        expr: ipvs_proxy_build_info unless on (job, instance) kubeproxy_sync_proxy_rules_last_timestamp_seconds
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No sync has succeeded on {{ $labels.instance }} since the proxy started.
          description: Its log says what it waits for. Run "ipvs-proxy check" on the node.
      - alert: IPVSProxyConfigRefused
        expr: ipvs_proxy_config_refused > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The edited configuration would not start on {{ $labels.instance }}.
          description: The proxy runs on the old one, but would not survive a restart. Its log and the Node's Events name the fault.
      - alert: IPVSProxyKernelFailures
        expr: rate(ipvs_proxy_kernel_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The kernel keeps refusing {{ $labels.part }} requests on {{ $labels.instance }}.
          description: Some Service may not work on this node. The log and the Service's Events name it.
      - alert: IPVSProxyRepeatedRepairs
        expr: rate(ipvs_proxy_repairs_total[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Something keeps changing the {{ $labels.part }} state on {{ $labels.instance }}.
          description: Look for a kube-proxy that still runs, or a firewall manager that flushes rules.
      # Kubernetes notices a dead node within about a minute, so this is a fault that it does not see.
      - alert: IPVSProxyEndpointsEjected
        expr: sum without (service_namespace, name) (ipvs_proxy_ejected_endpoints) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Endpoints that Kubernetes calls ready do not answer {{ $labels.instance }}.
          description: The node sends their share to the others. Events with the reason EndpointEjected name the pods.
      - alert: IPVSProxyEndpointsUnreachable
        expr: ipvs_proxy_outlier_detection_suspended > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Most endpoints of several Services do not answer {{ $labels.instance }}.
          description: Nothing is ejected for that. Check the node's network, and the NetworkPolicies for its clients.
      - alert: IPVSProxySlowProgramming
        expr: histogram_quantile(0.99, sum by (job, le) (rate(kubeproxy_network_programming_duration_seconds_bucket[10m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Endpoint changes take over 10 s to reach the kernel.
          description: The time includes the control plane's share, and any skew between its clock and the nodes'.
      - alert: IPVSProxyAPIErrors
        expr: >-
          sum by (job, instance) (rate(rest_client_requests_total{method="GET", code=~"<error>|401|403|5.."}[5m])) > 0
          and on (job, instance) ipvs_proxy_build_info
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Reads from the API server keep failing on {{ $labels.instance }}.
          description: Traffic flows by the last view of the cluster, which may be out of date.
