package sysctl

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// version is a kernel's major and minor version.
type version struct{ major, minor int }

func (v version) known() bool { return v.major > 0 }

func (v version) before(major, minor int) bool {
	return v.major < major || v.major == major && v.minor < minor
}

func runningKernel() version {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return version{}
	}
	return parseRelease(unix.ByteSliceToString(name.Release[:]))
}

// parseRelease reads the start of a release such as "6.1.0-18-amd64".
func parseRelease(release string) version {
	var v version
	if _, err := fmt.Sscanf(release, "%d.%d", &v.major, &v.minor); err != nil {
		return version{}
	}
	return v
}

// KernelVersion returns the running kernel's version, or zeros if it cannot be told.
func KernelVersion() (major, minor int) {
	v := runningKernel()
	return v.major, v.minor
}
