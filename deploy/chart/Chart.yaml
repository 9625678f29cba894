apiVersion: v2
name: ipvs-proxy
description: A Kubernetes Service proxy that succeeds kube-proxy's IPVS mode
type: application
version: 0.3.0
appVersion: dev
# The first Kubernetes with discovery.k8s.io/v1. docs/support.md says which versions we support.
# "-0" also admits a version with a suffix, such as 1.34.0-eks-1.
kubeVersion: ">=1.21.0-0"
keywords: [networking, kube-proxy, ipvs]
annotations:
  licenses: Apache-2.0
