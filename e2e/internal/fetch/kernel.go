package fetch

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// DefaultKernel is the Linux series that tests run on unless told otherwise.
const DefaultKernel = "6.12"

// A kernelSource is where Debian keeps a kernel: the suite, and the package that depends on its latest build.
type kernelSource struct{ suite, metapackage string }

var kernelSources = map[string]kernelSource{
	"5.10":   {"bullseye", "linux-image-amd64"},
	"6.1":    {"bookworm", "linux-image-amd64"},
	"6.12":   {"", "linux-image-6.12-amd64"}, // in the security archive, which this machine's sources name
	"newest": {"trixie-backports", "linux-image-amd64"},
}

// A Kernel is one of Debian's kernels, unpacked in the cache.
type Kernel struct {
	Release string // as "uname -r" prints it
	Image   string // the file to boot
	Modules string // the folder that stands in for /lib/modules
}

// DebianKernel returns Debian's kernel of a series such as "6.12", or "newest".
// Nothing is installed, so it needs no root and leaves the boot loader alone.
func DebianKernel(ctx context.Context, series string) (Kernel, error) {
	source, known := kernelSources[series]
	if !known {
		return Kernel{}, fmt.Errorf("kernel %q: want one of %s", series, strings.Join(slices.Sorted(maps.Keys(kernelSources)), ", "))
	}
	dir, err := cached("linux-"+series, func(dir string) error { return unpackKernel(ctx, source, dir) })
	if err != nil {
		return Kernel{}, fmt.Errorf("fetch Linux %s: %w", series, err)
	}
	return findKernel(dir)
}

func unpackKernel(ctx context.Context, source kernelSource, dir string) error {
	depmod, err := Depmod.Path()
	if err != nil {
		return err
	}
	downloads := filepath.Join(dir, "apt")
	defer os.RemoveAll(downloads)
	debs, err := downloadKernel(ctx, source, downloads)
	if err != nil {
		return err
	}
	for _, deb := range debs {
		log.Printf("unpacking %s", filepath.Base(deb))
		if err := show(ctx, "", "dpkg-deb", "--extract", deb, dir); err != nil {
			return err
		}
	}
	kernel, err := findKernel(dir)
	if err != nil {
		return err
	}
	return show(ctx, "", depmod, "--basedir", filepath.Join(kernel.Modules, "../.."), kernel.Release)
}

// kernelPackage matches, in apt-cache's list, the packages of one build. Newer kernels have several.
var kernelPackage = regexp.MustCompile(`(?m)^linux-(image|binary|modules|base)-\d+\.\d+[.+~]\S*amd64$`)

// downloadKernel downloads a kernel's Debian packages into dir. It keeps its own apt lists there,
// because the system's lists may be missing or stale, and only root can update them.
func downloadKernel(ctx context.Context, source kernelSource, dir string) (debs []string, err error) {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return nil, fmt.Errorf("the guest boots a Debian kernel, which needs a Debian host or container: %w", err)
	}
	if err := os.MkdirAll(filepath.Join(dir, "lists", "partial"), 0o755); err != nil {
		return nil, err
	}
	options := []string{"-q", "-o", "Dir::State::Lists=" + dir + "/lists", "-o", "Dir::Cache=" + dir}
	if source.suite != "" {
		list := filepath.Join(dir, "sources.list")
		if err := writeSources(ctx, list, source.suite); err != nil {
			return nil, err
		}
		options = append(options, "-o", "Dir::Etc::SourceList="+list, "-o", "Dir::Etc::SourceParts=-", "-o", "Dir::State::Status=/dev/null")
	}
	apt := func(args ...string) []string { return slices.Concat(options, args) }

	log.Printf("looking up Debian's %s", source.metapackage)
	if err := show(ctx, dir, "apt-get", apt("update")...); err != nil {
		return nil, err
	}
	depends, err := exec.CommandContext(ctx, "apt-cache", apt("depends", "--recurse", "--important", source.metapackage)...).Output()
	if err != nil {
		return nil, fmt.Errorf("apt offers no %s; the lab is made for Debian 12: %w", source.metapackage, err)
	}
	names := kernelPackage.FindAllString(string(depends), -1)
	log.Printf("downloading %s, to be unpacked and not installed", strings.Join(names, ", "))
	if err := show(ctx, dir, "apt-get", append(apt("download"), names...)...); err != nil {
		return nil, err
	}
	return filepath.Glob(filepath.Join(dir, "*.deb"))
}

// writeSources writes an apt sources file for one suite. It uses the mirror from which this machine gets Debian's main archive.
func writeSources(ctx context.Context, path, suite string) error {
	targets, err := exec.CommandContext(ctx, "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)").Output()
	if err != nil {
		return fmt.Errorf("list apt's sources: %w", err)
	}
	mirror := regexp.MustCompile(`(?m)^(\S+) (bookworm|trixie|stable|oldstable)$`).FindSubmatch(targets)
	if mirror == nil {
		return errors.New("apt's sources name no mirror of Debian 12 or 13")
	}
	const keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
	return os.WriteFile(path, fmt.Appendf(nil, "deb [signed-by=%s] %s %s main\n", keyring, mirror[1], suite), 0o644)
}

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
