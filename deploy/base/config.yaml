apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
# The proxy always runs IPVS. If it replaces kube-proxy, give kube-proxy's mode here, to keep the defaults of that mode.
mode: ipvs
ipvs:
  # The node does not answer ARP requests for Service addresses. MetalLB and kube-vip need this setting.
  strictARP: true
# -997 is the OOM score that the kubelet already gives this pod. A lower score needs CAP_SYS_RESOURCE.
oomScoreAdj: -997
# The address range of the pods. The proxy uses it to tell pods from outside clients.
# clusterCIDR: 10.244.0.0/16
