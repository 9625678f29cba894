# Part of a roll-back to kube-proxy. On each node it waits until ipvs-proxy is
# gone and kube-proxy has synced, then removes what only ipvs-proxy made. A node
# is done when its pod is ready.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ipvs-proxy-hand-back
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ipvs-proxy-hand-back
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ipvs-proxy-hand-back
    spec:
      priorityClassName: system-node-critical
      hostNetwork: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      initContainers:
      - name: hand-back
        image: localhost/ipvs-proxy:dev
        # Add --metrics-bind-address if kube-proxy does not answer on port 10249 of the loopback address.
        args: [hand-back]
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
          capabilities:
            drop: [ALL]
            add: [NET_ADMIN]
        volumeMounts:
        - {name: xtables-lock, mountPath: /run/xtables.lock, readOnly: true}
        - {name: net-sysctls, mountPath: /host/proc/sys/net}
      # A DaemonSet restarts a container that ends, so this one only waits.
      containers:
      - name: done
        image: localhost/ipvs-proxy:dev
        args: [pause]
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          runAsUser: 65535
          seccompProfile: {type: RuntimeDefault}
          capabilities:
            drop: [ALL]
      volumes:
      # Held while our rules in the legacy iptables backend are changed.
      - name: xtables-lock
        hostPath: {path: /run/xtables.lock, type: FileOrCreate}
      # For the sysctl that goes with the tunnel of direct server return.
      - name: net-sysctls
        hostPath: {path: /proc/sys/net, type: Directory}
