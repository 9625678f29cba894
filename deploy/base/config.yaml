apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
# The proxy always runs IPVS. When it replaces a kube-proxy, name that one's mode to keep its defaults.
mode: ipvs
ipvs:
  # The node answers no ARP for Service addresses, which MetalLB and kube-vip need.
  strictARP: true
# What the kubelet gives a system-node-critical pod. A lower score needs CAP_SYS_RESOURCE.
oomScoreAdj: -997
# The pods' range. With it, traffic to a ClusterIP from elsewhere is masqueraded.
# clusterCIDR: 10.244.0.0/16
