# Generated from deploy/chart.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ipvs-proxy
  namespace: kube-system
  labels:
    app.kubernetes.io/name: ipvs-proxy
spec:
  # A pod that fails soon after its start halts a roll-out too.
  minReadySeconds: 10
  selector:
    matchLabels:
      app.kubernetes.io/name: ipvs-proxy
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ipvs-proxy
    spec:
      serviceAccountName: ipvs-proxy
      hostNetwork: true
      enableServiceLinks: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      initContainers:
      # Loads the modules, for which the proxy's own container may lack the right.
      - name: init
        image: localhost/ipvs-proxy:dev
        args:
        - --config=/etc/ipvs-proxy/config.yaml
        - --init-only
        - --direct-forwarding=off
        securityContext:
          privileged: true
          readOnlyRootFilesystem: true
        resources:
          requests:
            cpu: 50m
            memory: 64Mi
        volumeMounts:
        - {name: config, mountPath: /etc/ipvs-proxy, readOnly: true}
        - {name: xtables-lock, mountPath: /run/xtables.lock, readOnly: true}
        - {name: node-root, mountPath: /host, readOnly: true}
      containers:
      - name: ipvs-proxy
        image: localhost/ipvs-proxy:dev
        args:
        - --config=/etc/ipvs-proxy/config.yaml
        - --hostname-override=$(NODE_NAME)
        - --direct-forwarding=off
        - --metrics-scrape-address=$(NODE_IP)
        - --outlier-detection
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        - name: NODE_IP
          valueFrom:
            fieldRef: {fieldPath: status.hostIP}
        # The API server's ClusterIP works only once the proxy has reached the
        # API server, so these give its real address.
        - name: KUBERNETES_SERVICE_HOST
          valueFrom:
            configMapKeyRef: {name: ipvs-proxy-api-server, key: host}
        - name: KUBERNETES_SERVICE_PORT
          valueFrom:
            configMapKeyRef: {name: ipvs-proxy-api-server, key: port}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
          capabilities:
            drop: [ALL]
            add: [NET_ADMIN, NET_RAW]
        resources:
          requests:
            cpu: 50m
            memory: 64Mi
        ports:
        - {name: health, containerPort: 10256}
        - {name: metrics, containerPort: 10249}
        # Ready once the first sync is in the kernel, so a roll-out halts at a bad node.
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 5
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /livez, port: health}
          failureThreshold: 10
          initialDelaySeconds: 60
          periodSeconds: 30
          timeoutSeconds: 10
        volumeMounts:
        - {name: config, mountPath: /etc/ipvs-proxy, readOnly: true}
        - {name: xtables-lock, mountPath: /run/xtables.lock, readOnly: true}
        - {name: run, mountPath: /run/ipvs-proxy}
        - {name: net-sysctls, mountPath: /host/proc/sys/net}
      volumes:
      - name: config
        configMap: {name: ipvs-proxy}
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
