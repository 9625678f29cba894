# As kubespray's template renders: Python's booleans and lists, and nothing for an empty string.
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: ipvs
clientConnection:
 acceptContentTypes:
 kubeconfig:
clusterCIDR: "10.233.64.0/18,fd85:ee78:d8a6:8607::1:0000/112"
enableProfiling: False
hostnameOverride: node1
iptables:
 masqueradeAll: False
ipvs:
 excludeCIDRs: ['192.0.2.0/24']
 strictARP: True
 tcpTimeout: 0s
nodePortAddresses: []
portRange:
udpIdleTimeout: 250ms
