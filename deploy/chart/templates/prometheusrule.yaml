{{- if and (include "ipvs-proxy.enabled" .) .Values.prometheusRule.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ipvs-proxy
  namespace: {{ .Release.Namespace | toYaml }}
  labels:
    {{- include "ipvs-proxy.labels" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  {{- $rules := .Files.Get "files/alerts.yaml" }}
  {{- with .Values.prometheusRule.docsURL }}
  {{- $rules = replace "runbook_url: docs/" (printf "runbook_url: %s/docs/" (trimAll "/" .)) $rules }}
  {{- end }}
  {{- $rules | trim | nindent 2 }}
{{- end }}
