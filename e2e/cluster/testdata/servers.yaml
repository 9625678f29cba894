# web is updated under load. Its pods exit at once on SIGTERM, so the proxy must
# have stopped using a pod by the end of its preStop hook.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web, version: v1}
    spec:
      automountServiceAccountToken: false
      dnsPolicy: Default
      containers:
      - name: web
        image: localhost/workload:test
        args: [serve, $(VERSION)]
        env:
        - name: VERSION
          valueFrom:
            fieldRef: {fieldPath: "metadata.labels['version']"}
        readinessProbe:
          tcpSocket: {port: 8080}
          periodSeconds: 2
          timeoutSeconds: 10
        lifecycle:
          preStop:
            sleep: {seconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: NodePort
  clusterIP: 10.96.0.80
  selector: {app: web}
  ports:
  - {port: 80, targetPort: 8080, nodePort: 30080}
---
# steady is never replaced, so a connection to it must outlive every proxy.
apiVersion: v1
kind: Pod
metadata:
  name: steady
  labels: {app: steady}
spec:
  automountServiceAccountToken: false
  dnsPolicy: Default
  containers:
  - name: steady
    image: localhost/workload:test
    args: [serve, steady]
    readinessProbe:
      tcpSocket: {port: 8080}
      periodSeconds: 2
      timeoutSeconds: 10
---
apiVersion: v1
kind: Service
metadata:
  name: steady
spec:
  type: NodePort
  clusterIP: 10.96.0.81
  selector: {app: steady}
  ports:
  - {port: 80, targetPort: 8080, nodePort: 30081}
