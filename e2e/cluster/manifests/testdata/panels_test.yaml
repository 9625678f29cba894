# For "promtool test rules". The test puts the dashboard's queries in place of the words in capitals.
tests:
- name: a series that grows, one that has just appeared, and one that stands still
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_rejected_packets_total{instance="a", service_namespace="shop", name="web", reason="no_endpoint"}', values: 60+60x10}
  - {series: 'ipvs_proxy_rejected_packets_total{instance="b", service_namespace="shop", name="web", reason="no_endpoint"}', values: _x8 12x2}
  - {series: 'ipvs_proxy_rejected_packets_total{instance="a", service_namespace="shop", name="db", reason="no_endpoint"}', values: 7x10}
  promql_expr_test:
  - expr: REJECTIONS
    eval_time: 10m
    exp_samples:
    - {labels: '{service_namespace="shop", name="web", reason="no_endpoint"}', value: 312}

- name: a canary that gets half on one node and nothing on the other
  interval: 1m
  input_series:
  - {series: 'ipvs_proxy_endpoint_connections_total{instance="a", service_namespace="shop", name="web", endpoint_pod="web-canary-7d9f-x2k4q"}', values: 0+60x10}
  - {series: 'ipvs_proxy_endpoint_connections_total{instance="a", service_namespace="shop", name="web", endpoint_pod="web-5c6b-bbbbb"}', values: 0+60x10}
  - {series: 'ipvs_proxy_endpoint_connections_total{instance="b", service_namespace="shop", name="web", endpoint_pod="web-5c6b-ccccc"}', values: 0+120x10}
  promql_expr_test:
  - expr: SHARE
    eval_time: 10m
    exp_samples:
    - {labels: '{service_namespace="shop", name="web", endpoint_pod="web-canary-7d9f-*"}', value: 0.25}
    - {labels: '{service_namespace="shop", name="web", endpoint_pod="web-5c6b-*"}', value: 0.75}
