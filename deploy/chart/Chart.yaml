apiVersion: v2
name: ipvs-proxy
description: A Kubernetes Service proxy that succeeds kube-proxy's IPVS mode
type: application
version: 0.3.0
keywords: [networking, kube-proxy, ipvs]
annotations:
  licenses: Apache-2.0
