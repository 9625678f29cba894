// Package sysctl finds the file by which a kernel parameter can be written.
package sysctl

import (
	"os"
	"path/filepath"
	"strings"
)

// hostMounts is the folder below which a pod may mount the node's /proc/sys/net, as /host/proc/sys/net.
// An unprivileged container needs that mount: its own /proc/sys is read-only, and runtimes allow no volume below /proc.
const hostMounts = "host"

// WritePath returns the file to write for a sysctl path such as /proc/sys/net/ipv4/ip_forward. The result is the path
// below root. For a sysctl below /proc/sys/net, it is the path below root/host instead, if that file exists. Both
// files act on the network namespace of the process that opens them.
func WritePath(root, path string) string {
	mounted := filepath.Join(root, hostMounts, path)
	if _, err := os.Stat(mounted); err == nil && strings.HasPrefix(filepath.Join("/", path), "/proc/sys/net/") {
		return mounted
	}
	return filepath.Join(root, path)
}
