package fetch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
)

// basePackages hold the shells, modprobe and the other common programs that the tests' scripts call.
var basePackages = []string{"bash", "coreutils", "dash", "findutils", "grep", "kmod", "mawk", "mount", "procps", "sed", "util-linux"}

// alternatives are the links below /usr, and their targets, that update-alternatives makes when the packages are installed.
var alternatives = map[string]string{
	"bin/awk":                "mawk",
	"sbin/iptables":          "iptables-nft",
	"sbin/iptables-restore":  "iptables-nft-restore",
	"sbin/iptables-save":     "iptables-nft-save",
	"sbin/ip6tables":         "ip6tables-nft",
	"sbin/ip6tables-restore": "ip6tables-nft-restore",
	"sbin/ip6tables-save":    "ip6tables-nft-save",
}

// realPackage matches every package in apt-cache's list, except the virtual packages, whose names are in angle brackets.
var realPackage = regexp.MustCompile(`(?m)^[a-z0-9]\S*$`)

// Userland returns a folder with Debian 12's NetworkTools, shells and libraries for an architecture. They are
// unpacked in the cache and not installed. The folder's bin, sbin and lib stand in for those of /usr.
func Userland(ctx context.Context, arch gobuild.Arch) (string, error) {
	source := debianSource{suite: "bookworm", arch: arch}
	for _, tool := range NetworkTools {
		source.names = append(source.names, tool.Package)
	}
	source.names = append(source.names, basePackages...)

	// The hash makes a new cache entry when a package or a link is added.
	hash := sha256.Sum256(fmt.Append(nil, source, alternatives))
	name := fmt.Sprintf("userland-%s-%x", arch, hash[:4])
	dir, err := cached(name, func(dir string) error { return unpackUserland(ctx, source, dir) })
	if err != nil {
		return "", fmt.Errorf("fetch Debian's programs for %s: %w", arch, err)
	}
	return filepath.Join(dir, "usr"), nil
}

func unpackUserland(ctx context.Context, source debianSource, dir string) error {
	if err := unpackPackages(ctx, source, realPackage, dir); err != nil {
		return err
	}
	// Debian 12's packages have files in /bin, /sbin and /lib. On an installed system those folders are links into /usr.
	if err := show(ctx, dir, "cp", "--archive", "--link", "bin", "sbin", "lib", "usr/"); err != nil {
		return err
	}
	for link, target := range alternatives {
		if err := os.Symlink(target, filepath.Join(dir, "usr", link)); err != nil {
			return err
		}
	}
	return nil
}
