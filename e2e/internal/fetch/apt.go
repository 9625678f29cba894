package fetch

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
)

// A debianSource is some packages in one of Debian's suites.
type debianSource struct {
	suite string // empty for this machine's own sources
	arch  gobuild.Arch
	names []string
}

// unpackPackages unpacks Debian packages into dir, and installs nothing. wanted selects
// them, by matching whole lines in apt-cache's list of the source's packages and all their dependencies.
func unpackPackages(ctx context.Context, source debianSource, wanted *regexp.Regexp, dir string) error {
	downloads := filepath.Join(dir, "apt")
	defer os.RemoveAll(downloads)
	debs, err := downloadPackages(ctx, source, wanted, downloads)
	if err != nil {
		return err
	}
	for _, deb := range debs {
		log.Printf("unpacking %s", filepath.Base(deb))
		if err := show(ctx, "", "dpkg-deb", "--extract", deb, dir); err != nil {
			return err
		}
	}
	return nil
}

// downloadPackages downloads the wanted packages into dir. It keeps its own apt lists there,
// because the system's lists may be missing or stale, and only root can update them.
func downloadPackages(ctx context.Context, source debianSource, wanted *regexp.Regexp, dir string) (debs []string, err error) {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return nil, fmt.Errorf("the lab unpacks Debian packages, which needs a Debian host or container: %w", err)
	}
	if err := os.MkdirAll(filepath.Join(dir, "lists", "partial"), 0o755); err != nil {
		return nil, err
	}
	options := []string{"-q", "-o", "Dir::State::Lists=" + dir + "/lists", "-o", "Dir::Cache=" + dir}
	// These options choose the architecture for this download only. The machine's own list, which dpkg keeps, does not change.
	options = append(options, "-o", "APT::Architecture="+string(source.arch), "-o", "APT::Architectures="+string(source.arch))
	if source.suite != "" {
		list := filepath.Join(dir, "sources.list")
		if err := writeSources(ctx, list, source.suite); err != nil {
			return nil, err
		}
		options = append(options, "-o", "Dir::Etc::SourceList="+list, "-o", "Dir::Etc::SourceParts=-", "-o", "Dir::State::Status=/dev/null")
	}
	apt := func(args ...string) []string { return slices.Concat(options, args) }

	asked := strings.Join(source.names, ", ")
	log.Printf("looking up Debian's %s", asked)
	if err := show(ctx, dir, "apt-get", apt("update")...); err != nil {
		return nil, err
	}
	depends, err := exec.CommandContext(ctx, "apt-cache", append(apt("depends", "--recurse", "--important"), source.names...)...).Output()
	if err != nil {
		return nil, fmt.Errorf("apt offers no %s; the lab is made for Debian 12: %w", asked, err)
	}
	names := wanted.FindAllString(string(depends), -1)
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
