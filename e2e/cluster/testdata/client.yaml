apiVersion: v1
kind: Pod
metadata:
  name: client
spec:
  restartPolicy: Never # a restart would reset the tally
  automountServiceAccountToken: false
  dnsPolicy: Default
  containers:
  - name: client
    image: localhost/workload:test
    args: [load, "10.96.0.80:80", "10.96.0.81:80"]
