{{- if include "ipvs-proxy.enabled" . -}}
{{- $health := include "ipvs-proxy.health" . | fromJson -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ipvs-proxy
  namespace: {{ .Release.Namespace | toYaml }}
  labels:
    {{- include "ipvs-proxy.labels" (list . nil) | nindent 4 }}
spec:
  # A pod that fails soon after its start halts a roll-out too.
  minReadySeconds: {{ .Values.minReadySeconds | int }}
  {{- with .Values.updateStrategy }}
  updateStrategy:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: ipvs-proxy
  template:
    metadata:
      labels:
        {{- include "ipvs-proxy.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- with include "ipvs-proxy.podAnnotations" . }}
      annotations:
        {{- nindent 8 . }}
      {{- end }}
    spec:
      serviceAccountName: ipvs-proxy
      hostNetwork: true
      enableServiceLinks: false
      {{- range $field := list "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      initContainers:
      # Loads the modules, for which the proxy's own container may lack the right.
      - name: init
        {{- include "ipvs-proxy.image" . | nindent 8 }}
        args:
        - --config=/etc/ipvs-proxy/config.yaml
        - --init-only
        - --direct-forwarding={{ .Values.directForwarding | default "off" }}
        {{- with .Values.extraArgs }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        securityContext:
          privileged: true
          readOnlyRootFilesystem: true
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        volumeMounts:
        {{- include "ipvs-proxy.volumeMounts" . | nindent 8 }}
        - {name: node-root, mountPath: /host, readOnly: true}
      containers:
      - name: ipvs-proxy
        {{- include "ipvs-proxy.image" . | nindent 8 }}
        args:
        - --config=/etc/ipvs-proxy/config.yaml
        - --hostname-override=$(NODE_NAME)
        - --direct-forwarding={{ .Values.directForwarding | default "off" }}
        {{- if .Values.metricsOnNodeAddress }}
        - --metrics-scrape-address=$(NODE_IP)
        {{- end }}
        {{- if .Values.outlierDetection }}
        - --outlier-detection
        {{- end }}
        {{- with .Values.extraArgs }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        - name: NODE_IP
          valueFrom:
            fieldRef: {fieldPath: status.hostIP}
        # The API server's ClusterIP works only once the proxy has reached the
        # API server, so these give its real address.
        {{- include "ipvs-proxy.apiServerEnv" . | nindent 8 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
          capabilities:
            drop: [ALL]
            add: [NET_ADMIN, NET_RAW]
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        ports:
        - {name: health, containerPort: {{ $health.port }}}
        {{- if .Values.metricsOnNodeAddress }}
        - {name: metrics, containerPort: 10249}
        {{- end }}
        # Ready once the first sync is in the kernel, so a roll-out halts at a bad node.
        readinessProbe:
          httpGet: {path: /readyz, port: health{{ with $health.host }}, host: {{ quote . }}{{ end }}}
          {{- with .Values.readinessProbe }}
          {{- toYaml . | nindent 10 }}
          {{- end }}
        {{- if .Values.livenessProbe.enabled }}
        livenessProbe:
          httpGet: {path: /livez, port: health{{ with $health.host }}, host: {{ quote . }}{{ end }}}
          {{- with omit .Values.livenessProbe "enabled" }}
          {{- toYaml . | nindent 10 }}
          {{- end }}
        {{- end }}
        volumeMounts:
        {{- include "ipvs-proxy.volumeMounts" . | nindent 8 }}
        - {name: run, mountPath: /run/ipvs-proxy}
        - {name: net-sysctls, mountPath: /host/proc/sys/net}
      volumes:
      - name: config
        {{- include "ipvs-proxy.configVolume" . | nindent 8 }}
      # Held while our rules in the legacy iptables backend are changed.
      - name: xtables-lock
        hostPath: {path: /run/xtables.lock, type: FileOrCreate}
      # The container's own /proc/sys is read-only. Through this, the proxy puts back a sysctl that something resets.
      - name: net-sysctls
        hostPath: {path: /proc/sys/net, type: Directory}
      # The init container reads the node's modprobe.d and modules here, to load ip_vs with a large connection table.
      - name: node-root
        hostPath: {path: /, type: Directory}
      # For the socket on which ipvsctl-dump asks the proxy.
      - name: run
        emptyDir: {}
{{- end }}
