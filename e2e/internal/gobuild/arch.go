package gobuild

import "fmt"

// An Arch is a processor architecture that a guest can have. Go and Debian use the same names.
type Arch string

// The architectures that ipvs-proxy is released for.
const (
	AMD64 Arch = "amd64"
	ARM64 Arch = "arm64"
)

// ParseArch returns the architecture with that name.
func ParseArch(name string) (Arch, error) {
	arch := Arch(name)
	if arch != AMD64 && arch != ARM64 {
		return "", fmt.Errorf("want %s or %s", AMD64, ARM64)
	}
	return arch, nil
}
