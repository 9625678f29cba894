apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
- rbac.yaml
- daemonset.yaml
# The ConfigMap's name ends in a hash, so a change rolls out node by node.
configMapGenerator:
- name: ipvs-proxy
  files:
  - config.yaml
