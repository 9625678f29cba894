{{- if and (include "ipvs-proxy.enabled" .) .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: ipvs-proxy-dashboard
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | toYaml }}
  labels:
    {{- include "ipvs-proxy.labels" (list . .Values.dashboard.labels) | nindent 4 }}
  {{- with .Values.dashboard.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  ipvs-proxy.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
