package fetch

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
)

// Promtool returns the path of promtool.
func Promtool(ctx context.Context) (string, error) { return prometheusProgram(ctx, "promtool") }

// Prometheus returns the path of the Prometheus server.
func Prometheus(ctx context.Context) (string, error) { return prometheusProgram(ctx, "prometheus") }

// prometheusProgram returns the path of one of Prometheus's programs: from PATH, or else from Debian's package.
// The package is only unpacked, because installing it would start a Prometheus.
func prometheusProgram(ctx context.Context, name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		log.Printf("using %s", path)
		return path, nil
	}
	dir, err := cached("prometheus", func(dir string) error { return unpackPackage(ctx, "prometheus", dir) })
	if err != nil {
		return "", fmt.Errorf("fetch %s (or put one on PATH): %w", name, err)
	}
	return onlyMatch(dir, "usr/bin/"+name)
}

// unpackPackage downloads a Debian package and unpacks it into dir. It keeps its own apt lists, so it needs no root.
func unpackPackage(ctx context.Context, name, dir string) error {
	downloads := filepath.Join(dir, "apt")
	defer os.RemoveAll(downloads)
	if err := os.MkdirAll(filepath.Join(downloads, "lists", "partial"), 0o755); err != nil {
		return err
	}
	log.Printf("downloading Debian's %s, to be unpacked and not installed", name)
	for _, command := range [][]string{{"update"}, {"download", name}} {
		options := []string{"-q", "-o", "Dir::State::Lists=" + downloads + "/lists", "-o", "Dir::Cache=" + downloads}
		if err := show(ctx, downloads, "apt-get", append(options, command...)...); err != nil {
			return err
		}
	}
	deb, err := onlyMatch(downloads, "*.deb")
	if err != nil {
		return err
	}
	return show(ctx, "", "dpkg-deb", "--extract", deb, dir)
}
