apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs # the guest has no systemd
resolvConf: ""
# Only the lab's own network namespace can reach this kubelet.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization:
  mode: AlwaysAllow
# The guest's disks are the host's and its memory, so their levels mean nothing.
evictionHard:
  memory.available: 10Mi
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
