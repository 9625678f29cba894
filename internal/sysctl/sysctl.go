// Package sysctl finds the file by which a kernel parameter can be written.
package sysctl

import (
	"os"
	"path/filepath"
	"strings"
)

// hostMounts is where a pod may mount the node's /proc/sys/net, as /host/proc/sys/net. An unprivileged
// container has a read-only /proc/sys, and runtimes allow no volume below /proc.
const hostMounts = "host"

// WritePath returns the file to write for a path such as /proc/sys/net/ipv4/ip_forward, below root.
// Either file belongs to the network namespace of the process that opens it.
func WritePath(root, path string) string {
	mounted := filepath.Join(root, hostMounts, path)
	if _, err := os.Stat(mounted); err == nil && strings.HasPrefix(filepath.Join("/", path), "/proc/sys/net/") {
		return mounted
	}
	return filepath.Join(root, path)
}
