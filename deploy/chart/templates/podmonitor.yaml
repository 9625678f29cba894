{{- if and (include "ipvs-proxy.enabled" .) .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ipvs-proxy
  namespace: {{ .Release.Namespace | toYaml }}
  labels:
    {{- include "ipvs-proxy.labels" (list . .Values.podMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ipvs-proxy
  # The alerts want the job ipvs-proxy and the label node.
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
  - port: metrics
    {{- with .Values.podMonitor.interval }}
    interval: {{ . }}
    {{- end }}
    relabelings:
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- end }}
