{{- /* Refuses what values.schema.json lets through, or could not explain. It renders nothing. */ -}}

{{- if include "ipvs-proxy.enabled" . -}}

{{- $host := required "apiServer.host is required: give the address at which the kubelets reach the API server, as in --set apiServer.host=192.0.2.1. Its ClusterIP works only once a proxy runs" .Values.apiServer.host -}}
{{- if not (regexMatch `^([\w.-]+|\[?[[:xdigit:]]*:[[:xdigit:]]*:[[:xdigit:]:.]*\]?)$` $host) -}}
{{- fail (printf "apiServer.host is %q: want a name or an IP address alone, with the port in apiServer.port" $host) -}}
{{- end -}}
{{- if regexMatch `^kubernetes\.default(\.svc(\..*)?)?$` $host -}}
{{- fail (printf "apiServer.host is %q, which works only once a proxy runs: give the address that the kubelets use" $host) -}}
{{- end -}}

{{- with (.Values.config.clientConnection | default dict).kubeconfig -}}
{{- fail (printf "config.clientConnection.kubeconfig is %q, and the pod has no such file: remove the field, and the proxy uses its service account" .) -}}
{{- end -}}

{{- if not (include "ipvs-proxy.health" . | fromJson).port -}}
{{- fail "config.healthzBindAddress has port 0, which turns off the server that the probes ask: give it a port" -}}
{{- end -}}

{{- if not (has ((.Values.updateStrategy.rollingUpdate | default dict).maxSurge | default 0 | toString) (list "0" "0%")) -}}
{{- fail "updateStrategy.rollingUpdate.maxSurge must be 0: a node's new proxy waits until its old one has ended, so the roll-out would never go on" -}}
{{- end -}}

{{- if and .Values.podMonitor.enabled (not .Values.metricsOnNodeAddress) -}}
{{- fail "podMonitor.enabled needs metricsOnNodeAddress: Prometheus cannot reach a node's loopback address" -}}
{{- end -}}

{{- range $mode, $field := dict "BridgeInterface" "bridgeInterface" "InterfaceNamePrefix" "interfaceNamePrefix" -}}
{{- if and (eq ($.Values.config.detectLocalMode | default "") $mode) (not (get ($.Values.config.detectLocal | default dict) $field)) -}}
{{- fail (printf "config.detectLocalMode is %s, which needs config.detectLocal.%s" $mode $field) -}}
{{- end -}}
{{- end -}}

{{- end -}}
