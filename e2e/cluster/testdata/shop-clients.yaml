# shopper uses the healthy Service of shop.yaml, and unlucky tries the four faulty ones.
apiVersion: v1
kind: Pod
metadata: {name: shopper, namespace: shop}
spec:
  serviceAccountName: developer
  automountServiceAccountToken: false
  dnsPolicy: Default
  containers:
  - {name: client, image: "localhost/workload:test", args: [load, "10.96.0.80:80", "10.96.0.80:80"]}
---
apiVersion: v1
kind: Pod
metadata: {name: unlucky, namespace: shop}
spec:
  serviceAccountName: developer
  automountServiceAccountToken: false
  dnsPolicy: Default
  restartPolicy: Never
  containers:
  - {name: client, image: "localhost/workload:test", args: [try, "10.96.0.81:80", "10.96.0.82:80", "203.0.113.1:80", "10.96.0.84:80"]}
