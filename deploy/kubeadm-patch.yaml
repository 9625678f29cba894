# Makes kubeadm's kube-proxy DaemonSet run ipvs-proxy:
#
#   kubectl -n kube-system patch ds kube-proxy --patch-file kubeadm-patch.yaml
spec:
  # Wait 10 s after a pod is Ready. If the pod fails in that time, the roll-out stops.
  minReadySeconds: 10
  # Keep many old revisions, because the roll-back looks for kube-proxy's image among them.
  revisionHistoryLimit: 100
  template:
    metadata:
      labels:
        # podmonitor.yaml and scrape-config.yaml select this.
        app.kubernetes.io/name: ipvs-proxy
    spec:
      containers:
      - name: kube-proxy
        image: localhost/ipvs-proxy:dev
        # This patch does not change "command", which has kubeadm's own flags. It replaces all of "args".
        # If your DaemonSet has args, copy them here.
        # Only the cluster's nodes and pods get the metrics.
        args:
        - --metrics-scrape-address=$(NODE_IP)
        env:
        - name: NODE_IP
          valueFrom:
            fieldRef: {fieldPath: status.hostIP}
        ports:
        - {name: metrics, containerPort: 10249}
        # The pod is Ready when all Services are in the kernel. So a roll-out stops at a bad node.
        # kube-proxy does not serve /readyz on this port, so the roll-back removes this probe.
        readinessProbe:
          httpGet: {path: /readyz, port: 10256}
          periodSeconds: 5
          timeoutSeconds: 5
