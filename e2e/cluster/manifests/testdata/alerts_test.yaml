# For "promtool test rules". Each series has a sample a minute.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
- name: a proxy that dies, one that restarts, and a dead target of another job
  interval: 1m
  input_series:
  - {series: 'up{job="ipvs-proxy", instance="a"}', values: 1 0x30}
  - {series: 'up{job="ipvs-proxy", instance="b"}', values: 1 0 0 1x30}
  - {series: 'up{job="kube-proxy", instance="c"}', values: 0x30}
  - {series: 'up{job="other", instance="d"}', values: 0x30}
  alert_rule_test:
  - {alertname: IPVSProxyDown, eval_time: 4m, exp_alerts: []}
  - alertname: IPVSProxyDown
    eval_time: 7m
    exp_alerts:
    - exp_labels: {severity: critical, job: ipvs-proxy, instance: a}
      exp_annotations:
        summary: The proxy on a does not answer Prometheus.
        description: While the proxy is not running, the node keeps forwarding traffic, but misses all changes to Services and endpoints. Check the proxy's pod and log.
        runbook_url: docs/runbooks.md#ipvsproxydown
    - exp_labels: {severity: critical, job: kube-proxy, instance: c}
      exp_annotations:
        summary: The proxy on c does not answer Prometheus.
        description: While the proxy is not running, the node keeps forwarding traffic, but misses all changes to Services and endpoints. Check the proxy's pod and log.
        runbook_url: docs/runbooks.md#ipvsproxydown

- name: a node that never had a proxy, one that loses it, one whose proxy is down, and a Windows node
  interval: 1m
  input_series:
  - {series: 'kube_node_info{job="kube-state-metrics", node="a", os_image="Debian"}', values: 1x30}
  - {series: 'kube_node_info{job="kube-state-metrics", node="b", os_image="Debian"}', values: 1x30}
  - {series: 'kube_node_info{job="kube-state-metrics", node="c", os_image="Debian"}', values: 1x30}
  - {series: 'kube_node_info{job="kube-state-metrics", node="d", os_image="Debian"}', values: 1x30}
  - {series: 'kube_node_info{job="kube-state-metrics", node="w", os_image="Windows Server 2022 Datacenter"}', values: 1x30}
  - {series: 'up{job="ipvs-proxy", instance="a", node="a"}', values: 1x30}
  - {series: 'up{job="ipvs-proxy", instance="c", node="c"}', values: 1x4 stale}
  - {series: 'up{job="ipvs-proxy", instance="d", node="d"}', values: 0x30}
  alert_rule_test:
  - {alertname: IPVSProxyMissingFromNode, eval_time: 9m, exp_alerts: []}
  - alertname: IPVSProxyMissingFromNode
    eval_time: 11m
    exp_alerts:
    - exp_labels: {severity: critical, node: b}
      exp_annotations:
        summary: Prometheus finds no proxy on the node b.
        description: On this node, Services do not work or are not updated. Check the DaemonSet's node selector, tolerations and Events.
        runbook_url: docs/runbooks.md#ipvsproxymissingfromnode
  - alertname: IPVSProxyMissingFromNode
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: critical, node: b}
      exp_annotations:
        summary: Prometheus finds no proxy on the node b.
        description: On this node, Services do not work or are not updated. Check the DaemonSet's node selector, tolerations and Events.
        runbook_url: docs/runbooks.md#ipvsproxymissingfromnode
    - exp_labels: {severity: critical, node: c}
      exp_annotations:
        summary: Prometheus finds no proxy on the node c.
        description: On this node, Services do not work or are not updated. Check the DaemonSet's node selector, tolerations and Events.
        runbook_url: docs/runbooks.md#ipvsproxymissingfromnode

- name: targets without the label node say nothing about nodes
  interval: 1m
  input_series:
  - {series: 'kube_node_info{job="kube-state-metrics", node="a", os_image="Debian"}', values: 1x30}
  - {series: 'up{job="ipvs-proxy", instance="192.0.2.2:10249"}', values: 1x30}
  alert_rule_test:
  - {alertname: IPVSProxyMissingFromNode, eval_time: 20m, exp_alerts: []}

- name: the last proxy goes, which is one alert and not one for each node
  interval: 1m
  input_series:
  - {series: 'kube_node_info{job="kube-state-metrics", node="a", os_image="Debian"}', values: 1x30}
  - {series: 'up{job="ipvs-proxy", instance="a", node="a"}', values: 1x4 stale}
  - {series: 'ipvs_proxy_build_info{job="ipvs-proxy", instance="a", node="a"}', values: 1x4 stale}
  alert_rule_test:
  - {alertname: IPVSProxyAbsent, eval_time: 14m, exp_alerts: []}
  - alertname: IPVSProxyAbsent
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: Prometheus has no metrics from any proxy.
        description: Either no proxy is running, or Prometheus does not scrape the proxies. Check the DaemonSet first, and then the targets in Prometheus.
        runbook_url: docs/runbooks.md#ipvsproxyabsent
  - {alertname: IPVSProxyMissingFromNode, eval_time: 20m, exp_alerts: []}

- name: no proxy was ever scraped
  interval: 1m
  input_series:
  - {series: 'up{job="other", instance="a"}', values: 1x30}
  alert_rule_test:
  - alertname: IPVSProxyAbsent
    eval_time: 11m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: Prometheus has no metrics from any proxy.
        description: Either no proxy is running, or Prometheus does not scrape the proxies. Check the DaemonSet first, and then the targets in Prometheus.
        runbook_url: docs/runbooks.md#ipvsproxyabsent

- name: a job of any name will do
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_build_info{job="kubernetes-pods", instance="a"}', values: 1x30}
  alert_rule_test:
  - {alertname: IPVSProxyAbsent, eval_time: 20m, exp_alerts: []}

- name: changes that wait, and changes that are synced
  interval: 1m
  input_series:
  - {series: 'kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds{job="ipvs-proxy", instance="a"}', values: 0+60x30}
  - {series: 'kubeproxy_sync_proxy_rules_last_timestamp_seconds{job="ipvs-proxy", instance="a"}', values: 0x30}
  - {series: 'kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds{job="ipvs-proxy", instance="b"}', values: 1+60x30}
  - {series: 'kubeproxy_sync_proxy_rules_last_timestamp_seconds{job="ipvs-proxy", instance="b"}', values: 0+60x30}
  alert_rule_test:
  - {alertname: IPVSProxyStale, eval_time: 6m, exp_alerts: []}
  - alertname: IPVSProxyStale
    eval_time: 8m
    exp_alerts:
    - exp_labels: {severity: critical, job: ipvs-proxy, instance: a}
      exp_annotations:
        summary: The proxy on a is not writing changes to the kernel.
        description: The node may send traffic to pods that are gone, and new Services may not work on the node. Look for kernel errors in the proxy's log.
        runbook_url: docs/runbooks.md#ipvsproxystale

- name: a proxy that never syncs, and one that starts slowly
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_build_info{job="ipvs-proxy", instance="a"}', values: 1x30}
  - {series: 'ipvs_proxy_build_info{job="ipvs-proxy", instance="b"}', values: 1x30}
  - {series: 'kubeproxy_sync_proxy_rules_last_timestamp_seconds{job="ipvs-proxy", instance="b", ip_family="IPv4"}', values: _x5 300x25}
  alert_rule_test:
  - {alertname: IPVSProxyNeverSynced, eval_time: 9m, exp_alerts: []}
  - alertname: IPVSProxyNeverSynced
    eval_time: 11m
    exp_alerts:
    - exp_labels: {severity: critical, job: ipvs-proxy, instance: a}
      exp_annotations:
        summary: The proxy on a has not completed its first sync.
        description: On this node, Services do not work or are not updated. The log says what the proxy is waiting for. Also run "ipvs-proxy check" in the proxy's pod.
        runbook_url: docs/runbooks.md#ipvsproxyneversynced

- name: a bad edit that is mended
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_config_refused{job="ipvs-proxy", instance="a"}', values: 0 1 1 1 0x5}
  - {series: 'ipvs_proxy_config_refused{job="ipvs-proxy", instance="b"}', values: 0x10}
  alert_rule_test:
  - alertname: IPVSProxyConfigRefused
    eval_time: 3m
    exp_alerts:
    - exp_labels: {severity: critical, job: ipvs-proxy, instance: a}
      exp_annotations:
        summary: The proxy on a has refused a change to its configuration file.
        description: The proxy still runs with the old configuration, but will fail if it restarts. The proxy's log and the Node's Events say what is wrong.
        runbook_url: docs/runbooks.md#ipvsproxyconfigrefused
  - {alertname: IPVSProxyConfigRefused, eval_time: 5m, exp_alerts: []}

- name: failures that go on, and one that does not
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_kernel_failures_total{job="ipvs-proxy", instance="a", part="ipvs"}', values: 0+1x30}
  - {series: 'ipvs_proxy_kernel_failures_total{job="ipvs-proxy", instance="a", part="ipset"}', values: 0 1x30}
  alert_rule_test:
  - {alertname: IPVSProxyKernelFailures, eval_time: 14m, exp_alerts: []}
  - alertname: IPVSProxyKernelFailures
    eval_time: 17m
    exp_alerts:
    - exp_labels: {severity: warning, job: ipvs-proxy, instance: a, part: ipvs}
      exp_annotations:
        summary: The kernel keeps refusing ipvs requests on a.
        description: Some Services may not work on this node. Run "kubectl ipvs status" to list the failed writes, and read the proxy's log.
        runbook_url: docs/runbooks.md#ipvsproxykernelfailures

- name: repairs that go on, and one that does not
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_repairs_total{job="ipvs-proxy", instance="a", part="nftables"}', values: 0+1x40}
  - {series: 'ipvs_proxy_repairs_total{job="ipvs-proxy", instance="a", part="ipset"}', values: 0 1x40}
  alert_rule_test:
  - {alertname: IPVSProxyRepeatedRepairs, eval_time: 29m, exp_alerts: []}
  - alertname: IPVSProxyRepeatedRepairs
    eval_time: 32m
    exp_alerts:
    - exp_labels: {severity: warning, job: ipvs-proxy, instance: a, part: nftables}
      exp_annotations:
        summary: Another program keeps changing the proxy's kernel state (nftables) on a.
        description: The proxy repairs each change, but connections can fail until the repair is done. Look for a kube-proxy that still runs, or a firewall manager that flushes rules.
        runbook_url: docs/runbooks.md#ipvsproxyrepeatedrepairs

- name: an ejection that lasts, and one that ends when Kubernetes notices
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_ejected_endpoints{job="ipvs-proxy", instance="a", service_namespace="shop", name="web"}', values: 2x10}
  - {series: 'ipvs_proxy_ejected_endpoints{job="ipvs-proxy", instance="a", service_namespace="shop", name="db"}', values: 1x10}
  - {series: 'ipvs_proxy_ejected_endpoints{job="ipvs-proxy", instance="b"}', values: 2 2 0x10}
  alert_rule_test:
  - {alertname: IPVSProxyEndpointsEjected, eval_time: 4m, exp_alerts: []}
  - alertname: IPVSProxyEndpointsEjected
    eval_time: 6m
    exp_alerts:
    - exp_labels: {severity: warning, job: ipvs-proxy, instance: a}
      exp_annotations:
        summary: The proxy on a has ejected ready endpoints that do not answer.
        description: The node sends new connections to the remaining endpoints. To find the ejected pods, list the Events with the reason EndpointEjected.
        runbook_url: docs/runbooks.md#ipvsproxyendpointsejected

- name: a suspension that lasts, and a short one
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_outlier_detection_suspended{job="ipvs-proxy", instance="a"}', values: 1x10}
  - {series: 'ipvs_proxy_outlier_detection_suspended{job="ipvs-proxy", instance="b"}', values: 1 0x10}
  alert_rule_test:
  - {alertname: IPVSProxyEndpointsUnreachable, eval_time: 1m, exp_alerts: []}
  - alertname: IPVSProxyEndpointsUnreachable
    eval_time: 3m
    exp_alerts:
    - exp_labels: {severity: warning, job: ipvs-proxy, instance: a}
      exp_annotations:
        summary: The node a cannot reach most endpoints of several Services.
        description: The fault is probably on this node, so the proxy does not eject these endpoints. Check the node's network, and the NetworkPolicies that apply to its pods.
        runbook_url: docs/runbooks.md#ipvsproxyendpointsunreachable

- name: changes that take between 10 and 20 s
  interval: 1m
  input_series:
  - {series: 'kubeproxy_network_programming_duration_seconds_bucket{job="ipvs-proxy", instance="a", le="10"}', values: 0x30}
  - {series: 'kubeproxy_network_programming_duration_seconds_bucket{job="ipvs-proxy", instance="a", le="20"}', values: 0+100x30}
  - {series: 'kubeproxy_network_programming_duration_seconds_bucket{job="ipvs-proxy", instance="a", le="+Inf"}', values: 0+100x30}
  alert_rule_test:
  - {alertname: IPVSProxySlowProgramming, eval_time: 14m, exp_alerts: []}
  - alertname: IPVSProxySlowProgramming
    eval_time: 17m
    exp_alerts:
    - exp_labels: {severity: warning, job: ipvs-proxy}
      exp_annotations:
        summary: Endpoint changes take over 10 s to reach the kernel.
        description: More than 1% of the changes are this slow. The cause can be a slow proxy, a slow control plane, or a wrong clock on a node or in the control plane.
        runbook_url: docs/runbooks.md#ipvsproxyslowprogramming

- name: one slow change in 200
  interval: 1m
  input_series:
  - {series: 'kubeproxy_network_programming_duration_seconds_bucket{job="ipvs-proxy", instance="a", le="10"}', values: 0+199x30}
  - {series: 'kubeproxy_network_programming_duration_seconds_bucket{job="ipvs-proxy", instance="a", le="20"}', values: 0+200x30}
  - {series: 'kubeproxy_network_programming_duration_seconds_bucket{job="ipvs-proxy", instance="a", le="+Inf"}', values: 0+200x30}
  alert_rule_test:
  - {alertname: IPVSProxySlowProgramming, eval_time: 25m, exp_alerts: []}

- name: failed reads, beside good reads, refused Events and another program's errors
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_build_info{job="ipvs-proxy", instance="a"}', values: 1x30}
  - {series: 'rest_client_requests_total{job="ipvs-proxy", instance="a", method="GET", code="<error>"}', values: 0+1x30}
  - {series: 'ipvs_proxy_build_info{job="ipvs-proxy", instance="b"}', values: 1x30}
  - {series: 'rest_client_requests_total{job="ipvs-proxy", instance="b", method="GET", code="200"}', values: 0+1x30}
  - {series: 'rest_client_requests_total{job="ipvs-proxy", instance="b", method="POST", code="403"}', values: 0+1x30}
  - {series: 'rest_client_requests_total{job="kubelet", instance="c", method="GET", code="500"}', values: 0+1x30}
  alert_rule_test:
  - {alertname: IPVSProxyAPIErrors, eval_time: 14m, exp_alerts: []}
  - alertname: IPVSProxyAPIErrors
    eval_time: 17m
    exp_alerts:
    - exp_labels: {severity: warning, job: ipvs-proxy, instance: a}
      exp_annotations:
        summary: The proxy on a keeps failing to read from the API server.
        description: The node keeps forwarding traffic, but may miss changes to Services and endpoints. The proxy's log gives the error.
        runbook_url: docs/runbooks.md#ipvsproxyapierrors

- name: under kube-prometheus-stack, a Ready kube-proxy that cannot be scraped, a pod that is not Ready, and our proxy that stops answering
  interval: 1m
  input_series:
  - {series: 'up{job="kube-proxy", instance="a", namespace="kube-system", pod="kube-proxy-a"}', values: 0x30}
  - {series: 'kube_pod_status_ready{namespace="kube-system", pod="kube-proxy-a", condition="true"}', values: 1x30}
  - {series: 'up{job="kube-proxy", instance="b", namespace="kube-system", pod="kube-proxy-b"}', values: 0x30}
  - {series: 'kube_pod_status_ready{namespace="kube-system", pod="kube-proxy-b", condition="true"}', values: 0x30}
  - {series: 'kube_pod_status_ready{namespace="kube-system", pod="kube-proxy-b", condition="false"}', values: 1x30}
  - {series: 'up{job="kube-proxy", instance="c", namespace="kube-system", pod="kube-proxy-c"}', values: 1 0x30}
  - {series: 'ipvs_proxy_build_info{job="kube-proxy", instance="c", namespace="kube-system", pod="kube-proxy-c"}', values: 1 stale}
  - {series: 'kube_pod_status_ready{namespace="kube-system", pod="kube-proxy-c", condition="true"}', values: 1x30}
  alert_rule_test:
  - alertname: IPVSProxyDown
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: critical, job: kube-proxy, instance: b, namespace: kube-system, pod: kube-proxy-b}
      exp_annotations:
        summary: The proxy on b does not answer Prometheus.
        description: While the proxy is not running, the node keeps forwarding traffic, but misses all changes to Services and endpoints. Check the proxy's pod and log.
        runbook_url: docs/runbooks.md#ipvsproxydown
    - exp_labels: {severity: critical, job: kube-proxy, instance: c, namespace: kube-system, pod: kube-proxy-c}
      exp_annotations:
        summary: The proxy on c does not answer Prometheus.
        description: While the proxy is not running, the node keeps forwarding traffic, but misses all changes to Services and endpoints. Check the proxy's pod and log.
        runbook_url: docs/runbooks.md#ipvsproxydown

- name: a node that still runs kube-proxy during the switch
  interval: 1m
  input_series:
  - {series: 'kube_node_info{node="a", os_image="Debian"}', values: 1x30}
  - {series: 'up{job="ipvs-proxy", instance="a", node="a"}', values: 1x30}
  - {series: 'kube_node_info{node="b", os_image="Debian"}', values: 1x30}
  - {series: 'kube_pod_info{namespace="kube-system", pod="kube-proxy-b", node="b", created_by_name="kube-proxy"}', values: 1x30}
  - {series: 'kube_pod_status_ready{namespace="kube-system", pod="kube-proxy-b", condition="true"}', values: 1x30}
  alert_rule_test:
  - {alertname: IPVSProxyMissingFromNode, eval_time: 20m, exp_alerts: []}

- name: rejections on two nodes and for two reasons are one alert, which ends with them
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_rejected_packets_total{instance="a", service_namespace="shop", name="web", reason="no_endpoint"}', values: 1+5x10 51x10}
  - {series: 'ipvs_proxy_rejected_packets_total{instance="b", service_namespace="shop", name="web", reason="refused_by_endpoint"}', values: 70 80 1+5x8 41x10}
  alert_rule_test:
  - {alertname: IPVSProxyServiceRejectsClients, eval_time: 2m, exp_alerts: []}
  - alertname: IPVSProxyServiceRejectsClients
    eval_time: 4m
    exp_alerts:
    - exp_labels: {severity: warning, service_namespace: shop, name: web}
      exp_annotations: &webRejects
        summary: Connections to the Service shop/web are being rejected.
        description: 'Run "kubectl ipvs rejected -n shop web" to list the clients and the reason.'
        runbook_url: docs/runbooks.md#ipvsproxyservicerejectsclients
  - {alertname: IPVSProxyServiceRejectsClients, eval_time: 13m, exp_alerts: []}

- name: one rejection a minute, each on another node, so that no series ever grows
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_rejected_packets_total{instance="a", service_namespace="shop", name="web", reason="no_local_endpoint"}', values: 1x10}
  - {series: 'ipvs_proxy_rejected_packets_total{instance="b", service_namespace="shop", name="web", reason="no_local_endpoint"}', values: _ 1x10}
  - {series: 'ipvs_proxy_rejected_packets_total{instance="c", service_namespace="shop", name="web", reason="no_local_endpoint"}', values: _x2 1x10}
  - {series: 'ipvs_proxy_rejected_packets_total{instance="d", service_namespace="shop", name="web", reason="no_local_endpoint"}', values: _x3 1x10}
  alert_rule_test:
  - alertname: IPVSProxyServiceRejectsClients
    eval_time: 4m
    exp_alerts:
    - exp_labels: {severity: info, service_namespace: shop, name: web}
      exp_annotations: *webRejects

- name: scanners all day, and one burst
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_rejected_packets_total{instance="a", service_namespace="shop", name="web", reason="source_range"}', values: 1+900x30}
  - {series: 'ipvs_proxy_rejected_packets_total{instance="a", service_namespace="shop", name="web", reason="undeclared_port"}', values: 1+900x30}
  - {series: 'ipvs_proxy_rejected_packets_total{instance="a", service_namespace="shop", name="web", reason="invalid_segment"}', values: 1+900x30}
  - {series: 'ipvs_proxy_rejected_packets_total{instance="a", service_namespace="shop", name="db", reason="no_endpoint"}', values: 500x30}
  alert_rule_test:
  - {alertname: IPVSProxyServiceRejectsClients, eval_time: 3m, exp_alerts: []}
  - {alertname: IPVSProxyServiceRejectsClients, eval_time: 20m, exp_alerts: []}

- name: rejections of Services past the cap
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_rejected_packets_total{instance="a", reason="no_endpoint"}', values: 1+5x10}
  alert_rule_test:
  - alertname: IPVSProxyServiceRejectsClients
    eval_time: 4m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: Connections to one or more Services are being rejected.
        description: 'Run "kubectl ipvs rejected -A" to list the clients and the reason.'
        runbook_url: docs/runbooks.md#ipvsproxyservicerejectsclients

- name: a node that is cut off from the API server, and one that loses it for two minutes
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_view_age_seconds{job="ipvs-proxy", instance="a"}', values: 0+60x10}
  - {series: 'ipvs_proxy_view_age_seconds{job="ipvs-proxy", instance="b"}', values: 0 60 120 0x10}
  alert_rule_test:
  - {alertname: IPVSProxyViewStale, eval_time: 2m, exp_alerts: []}
  - alertname: IPVSProxyViewStale
    eval_time: 3m
    exp_alerts:
    - exp_labels: {severity: critical, job: ipvs-proxy, instance: a}
      exp_annotations:
        summary: The proxy on a has lost contact with the API server.
        description: The proxy has received no changes to Services or endpoints for 3m 0s. The proxy's log gives the cause. Run "kubectl ipvs status" to list all affected nodes.
        runbook_url: docs/runbooks.md#ipvsproxyviewstale
