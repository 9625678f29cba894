# Runs "ipvs-proxy check" once on every node, beside kube-proxy, and changes
# nothing there. "ipvs-proxy check nodes" gathers the answers.
#
# The pod has the account, configuration, mounts and privileges of kubeadm's
# kube-proxy, since those are what the proxy will have. It has no priority
# class, so that it never evicts a pod.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ipvs-proxy-check
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ipvs-proxy-check
  updateStrategy:
    rollingUpdate: {maxUnavailable: 100%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ipvs-proxy-check
    spec:
      serviceAccountName: kube-proxy
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      initContainers:
      # The container writes its result to its termination message. The container succeeds whatever it finds.
      - name: check
        image: localhost/ipvs-proxy:dev
        args:
        - check
        - answer
        - /dev/termination-log
        # The proxy's flags.
        - --config=/var/lib/kube-proxy/config.conf
        - --hostname-override=$(NODE_NAME)
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          # Without privileges, /proc/sys would be read-only, and the check would report that.
          privileged: true
          readOnlyRootFilesystem: true
        volumeMounts:
        - {name: config, mountPath: /var/lib/kube-proxy, readOnly: true}
        - {name: xtables-lock, mountPath: /run/xtables.lock, readOnly: true}
        - {name: lib-modules, mountPath: /lib/modules, readOnly: true}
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
      - name: config
        configMap: {name: kube-proxy}
      - name: xtables-lock
        hostPath: {path: /run/xtables.lock, type: FileOrCreate}
      - name: lib-modules
        hostPath: {path: /lib/modules}
