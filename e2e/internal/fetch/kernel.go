package fetch

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

// DefaultKernel is the Linux series that tests run on unless told otherwise.
const DefaultKernel = "6.12"

// A Kernel is one of Debian's kernel packages, unpacked in the cache.
type Kernel struct {
	Release string // as "uname -r" prints it
	Image   string // the file to boot
	Modules string // the folder that stands in for /lib/modules
}

// DebianKernel returns Debian's kernel of a series such as "6.12". Nothing is
// installed, so it needs no root and leaves the boot loader alone.
func DebianKernel(ctx context.Context, series string) (Kernel, error) {
	if !regexp.MustCompile(`^\d+\.\d+$`).MatchString(series) {
		return Kernel{}, fmt.Errorf("kernel %q: want a series such as 6.1 or %s", series, DefaultKernel)
	}
	dir, err := cached("linux-"+series, func(dir string) error { return unpackKernel(ctx, series, dir) })
	if err != nil {
		return Kernel{}, fmt.Errorf("fetch Linux %s: %w", series, err)
	}
	return findKernel(dir)
}

func unpackKernel(ctx context.Context, series, dir string) error {
	depmod, err := Depmod.Path()
	if err != nil {
		return err
	}
	downloads := filepath.Join(dir, "apt")
	defer os.RemoveAll(downloads)
	deb, err := downloadKernel(ctx, series, downloads)
	if err != nil {
		return err
	}
	log.Printf("unpacking %s", filepath.Base(deb))
	if err := show(ctx, "", "dpkg-deb", "--extract", deb, dir); err != nil {
		return err
	}
	kernel, err := findKernel(dir)
	if err != nil {
		return err
	}
	return show(ctx, "", depmod, "--basedir", filepath.Join(kernel.Modules, "../.."), kernel.Release)
}

// downloadKernel keeps package lists of its own in dir: the system's may be
// missing or stale, and only root can update them.
func downloadKernel(ctx context.Context, series, dir string) (deb string, err error) {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return "", fmt.Errorf("the guest boots a Debian kernel, which needs a Debian host or container: %w", err)
	}
	if err := os.MkdirAll(filepath.Join(dir, "lists", "partial"), 0o755); err != nil {
		return "", err
	}
	apt := func(args ...string) []string {
		return append([]string{"-q", "-o", "Dir::State::Lists=" + dir + "/lists", "-o", "Dir::Cache=" + dir}, args...)
	}
	log.Printf("looking up Debian's Linux %s", series)
	if err := show(ctx, dir, "apt-get", apt("update")...); err != nil {
		return "", err
	}
	// One of these metapackages depends on the series' newest build. Only the
	// output matters, since the other one need not exist.
	depends, _ := exec.CommandContext(ctx, "apt-cache", apt("depends", "linux-image-amd64", "linux-image-"+series+"-amd64")...).Output()
	name := regexp.MustCompile(`linux-image-` + regexp.QuoteMeta(series) + `\.\S+`).Find(depends)
	if name == nil {
		return "", fmt.Errorf("apt offers no Linux %s for amd64; Debian 12 has 6.1 and 6.12", series)
	}
	log.Printf("downloading %s, to be unpacked and not installed", name)
	if err := show(ctx, dir, "apt-get", apt("download", string(name))...); err != nil {
		return "", err
	}
	return onlyMatch(dir, "*.deb")
}

func findKernel(dir string) (Kernel, error) {
	image, err := onlyMatch(dir, "boot/vmlinuz-*")
	if err != nil {
		return Kernel{}, err
	}
	modules, err := onlyMatch(dir, "lib/modules/*", "usr/lib/modules/*")
	if err != nil {
		return Kernel{}, err
	}
	return Kernel{Release: filepath.Base(modules), Image: image, Modules: filepath.Dir(modules)}, nil
}

// onlyMatch returns the file of the first pattern that matches exactly one.
func onlyMatch(dir string, patterns ...string) (string, error) {
	for _, pattern := range patterns {
		if found, _ := filepath.Glob(filepath.Join(dir, pattern)); len(found) == 1 {
			return found[0], nil
		}
	}
	return "", fmt.Errorf("want one %s in %s; delete that folder to fetch it again", patterns[0], dir)
}
