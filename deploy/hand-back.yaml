# The last step of a roll-back to kube-proxy. On each node it waits until
# ipvs-proxy is gone and kube-proxy's IPVS rules are in, then removes what only
# ipvs-proxy made. A node is done when its pod is ready.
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
      hostNetwork: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      initContainers:
      - name: hand-back
        image: localhost/ipvs-proxy:dev
        args: [hand-back]
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
          capabilities:
            drop: [ALL]
            add: [NET_ADMIN]
      # A DaemonSet restarts a container that ends, so this one only waits.
      containers:
      - name: done
        image: registry.k8s.io/pause:3.10
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          runAsUser: 65535
          capabilities:
            drop: [ALL]
