apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: ipvs
# What the kubelet gives a system-node-critical pod. A lower score needs CAP_SYS_RESOURCE.
oomScoreAdj: -997
# The pods' range. With it, traffic to a ClusterIP from elsewhere is masqueraded.
# clusterCIDR: 10.244.0.0/16
