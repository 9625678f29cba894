# Makes kubeadm's kube-proxy DaemonSet run ipvs-proxy:
#
#   kubectl -n kube-system patch ds kube-proxy --patch-file kubeadm-patch.yaml
spec:
  # A pod that fails soon after its start halts a roll-out too.
  minReadySeconds: 10
  # The roll-back finds kube-proxy's image in the history.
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
        # Ready once the first sync is in the kernel, so a roll-out halts at a bad
        # node. kube-proxy has no /readyz here: the roll-back takes the probe off.
        readinessProbe:
          httpGet: {path: /readyz, port: 10256}
          periodSeconds: 5
          timeoutSeconds: 5
