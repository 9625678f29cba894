# Part of a roll-back to kube-proxy. On each node, the pod waits until ipvs-proxy has stopped
# and kube-proxy has written its rules. It then removes what ipvs-proxy left in the kernel.
# A node is done when its pod is Ready.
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
      # hand-back takes this lock to change rules in the legacy iptables backend.
      - name: xtables-lock
        hostPath: {path: /run/xtables.lock, type: FileOrCreate}
      # hand-back resets the sysctls for reserved ports and for direct server return.
      - name: net-sysctls
        hostPath: {path: /proc/sys/net, type: Directory}
