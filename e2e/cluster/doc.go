// Package cluster tests the image and the manifests in deploy on a real node: a
// kubelet and containerd in the lab's guest. The test itself runs on the host.
// Run it with "make test-cluster".
package cluster
