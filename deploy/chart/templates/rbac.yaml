{{- if include "ipvs-proxy.enabled" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ipvs-proxy
  namespace: {{ .Release.Namespace | toYaml }}
  labels:
    {{- include "ipvs-proxy.labels" (list . nil) | nindent 4 }}
---
# The built-in role of kube-proxy: read Services, EndpointSlices and Nodes, and write Events.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ipvs-proxy
  labels:
    {{- include "ipvs-proxy.labels" (list . nil) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:node-proxier
subjects:
- kind: ServiceAccount
  name: ipvs-proxy
  namespace: {{ .Release.Namespace | toYaml }}
{{- end }}
