# A scrape job for a Prometheus without the Operator. It does the same as podmonitor.yaml.
scrape_configs:
- job_name: ipvs-proxy
  kubernetes_sd_configs:
  - role: pod
    selectors:
    - {role: pod, label: app.kubernetes.io/name=ipvs-proxy}
    namespaces: {names: [kube-system]}
  relabel_configs:
  - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
  - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
  - {source_labels: [__meta_kubernetes_pod_node_name], target_label: instance}
