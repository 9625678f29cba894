apiVersion: v1
kind: ServiceAccount
metadata:
  name: ipvs-proxy
---
# The built-in role of kube-proxy: read Services, EndpointSlices and Nodes, and write Events.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ipvs-proxy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:node-proxier
subjects:
- kind: ServiceAccount
  name: ipvs-proxy
