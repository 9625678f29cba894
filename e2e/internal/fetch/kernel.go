package fetch

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
)

// DefaultKernel is the Linux series that tests run on unless told otherwise.
const DefaultKernel = "6.12"

// kernelSources names, for each series, the package that depends on its latest build.
// The package's name is the prefix and then the architecture.
var kernelSources = map[string]struct{ suite, prefix string }{
	"5.10":   {"bullseye", "linux-image-"},
	"6.1":    {"bookworm", "linux-image-"},
	"6.12":   {"", "linux-image-6.12-"}, // in the security archive, which this machine's sources name
	"newest": {"trixie-backports", "linux-image-"},
}

// A Kernel is one of Debian's kernels, unpacked in the cache.
type Kernel struct {
	Release string // as "uname -r" prints it
	Image   string // the file to boot
	Modules string // the folder that stands in for /lib/modules
}

// DebianKernel returns Debian's kernel of a series such as "6.12", or "newest".
// Nothing is installed, so it needs no root and leaves the boot loader alone.
func DebianKernel(ctx context.Context, series string, arch gobuild.Arch) (Kernel, error) {
	from, known := kernelSources[series]
	if !known {
		return Kernel{}, fmt.Errorf("kernel %q: want one of %s", series, strings.Join(slices.Sorted(maps.Keys(kernelSources)), ", "))
	}
	source := debianSource{suite: from.suite, arch: arch, names: []string{from.prefix + string(arch)}}
	entry := "linux-" + series
	if arch != gobuild.AMD64 {
		entry += "-" + string(arch)
	}
	dir, err := cached(entry, func(dir string) error { return unpackKernel(ctx, source, dir) })
	if err != nil {
		return Kernel{}, fmt.Errorf("fetch Linux %s for %s: %w", series, arch, err)
	}
	return findKernel(dir)
}

func unpackKernel(ctx context.Context, source debianSource, dir string) error {
	depmod, err := Depmod.Path()
	if err != nil {
		return err
	}
	if err := unpackPackages(ctx, source, kernelPackage, dir); err != nil {
		return err
	}
	kernel, err := findKernel(dir)
	if err != nil {
		return err
	}
	return show(ctx, "", depmod, "--basedir", filepath.Join(kernel.Modules, "../.."), kernel.Release)
}

// kernelPackage matches, in apt-cache's list, the packages of one build. Newer kernels have several.
var kernelPackage = regexp.MustCompile(`(?m)^linux-(image|binary|modules|base)-\d+\.\d+[.+~]\S*(amd64|arm64)$`)

func findKernel(dir string) (Kernel, error) {
	image, err := onlyMatch(dir, "boot/vmlinuz-*", "usr/lib/modules/*/vmlinuz")
	if err != nil {
		return Kernel{}, err
	}
	modules, err := onlyMatch(dir, "lib/modules/*", "usr/lib/modules/*")
	if err != nil {
		return Kernel{}, err
	}
	return Kernel{Release: filepath.Base(modules), Image: image, Modules: filepath.Dir(modules)}, nil
}

// onlyMatch tries the patterns in order. It returns the file of the first pattern that matches exactly one file.
func onlyMatch(dir string, patterns ...string) (string, error) {
	for _, pattern := range patterns {
		if found, _ := filepath.Glob(filepath.Join(dir, pattern)); len(found) == 1 {
			return found[0], nil
		}
	}
	return "", fmt.Errorf("want one %s in %s; delete that folder to fetch it again", patterns[0], dir)
}
