{{/* Empty if the value "enabled" is false. Helm itself reads that value only if a parent chart names it as a condition. */}}
{{- define "ipvs-proxy.enabled" -}}
{{- if ne (toString .Values.enabled) "false" }}true{{ end -}}
{{- end -}}

{{/* The labels of an object, given the root and the user's labels for it. */}}
{{- define "ipvs-proxy.labels" -}}
{{- $ours := dict "app.kubernetes.io/name" "ipvs-proxy" -}}
{{- merge $ours (index . 1 | default dict) (include "ipvs-proxy.releaseLabels" (first .) | fromYaml) | toYaml -}}
{{- end -}}

{{/* The host and port of healthzBindAddress, as JSON. The host is empty where the kubelet's default reaches it. */}}
{{- define "ipvs-proxy.health" -}}
{{- $host := .Values.config.healthzBindAddress | default "" -}}
{{- $port := 10256 -}}
{{- if regexMatch `^(\[.+\]|[^:]+):\d+$` $host -}}
{{- $port = splitList ":" $host | last | atoi -}}
{{- $host = regexReplaceAll `:\d+$` $host "" -}}
{{- end -}}
{{- $host = trimAll "[]" $host -}}
{{- dict "host" (has $host (list "0.0.0.0" "::") | ternary "" $host) "port" $port | toJson -}}
{{- end -}}

{{- define "ipvs-proxy.image" -}}
{{- $tag := .Values.image.tag -}}
{{- with .Values.image.digest -}}
{{- $tag = printf "%s@%s" (splitList "@" $tag | first) . -}}
{{- end -}}
image: {{ printf "%s:%s" .Values.image.repository $tag | toYaml }}
{{- with .Values.image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
{{- end -}}

{{- define "ipvs-proxy.volumeMounts" -}}
- {name: config, mountPath: /etc/ipvs-proxy, readOnly: true}
- {name: xtables-lock, mountPath: /run/xtables.lock, readOnly: true}
{{- end -}}
