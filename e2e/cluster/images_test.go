//go:build cluster

package cluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
	"github.com/ipvs-proxy/ipvs-proxy/tools/ociimage"
	"github.com/ipvs-proxy/ipvs-proxy/tools/tarfile"
)

const workloadImage = "localhost/workload:test"

// buildWorkload leaves the program in the lab's folder, and returns the path of its image.
func (l *lab) buildWorkload(t *testing.T) string {
	must(t, gobuild.Program(t.Context(), gobuild.Module+"/e2e/cluster/workload", l.path("workload")))
	return l.writeImage(t, workloadImage, l.path("workload"))
}

// buildKubeProxy returns the path of an image of the real kube-proxy, with this
// machine's iptables, ipset and nft. The guest can pull nothing.
func (l *lab) buildKubeProxy(t *testing.T) string {
	const (
		iptables = "/usr/sbin/xtables-nft-multi"
		ipset    = "/usr/sbin/ipset"
		nft      = "/usr/sbin/nft"
	)
	extensions, err := filepath.Glob("/usr/lib/*/xtables/*.so")
	must(t, err)
	programs := append([]string{iptables, ipset, nft}, extensions...)
	needs, err := exec.Command("ldd", programs...).Output()
	must(t, err)
	paths := append([]string{"/etc/protocols"}, programs...)
	for _, library := range regexp.MustCompile(`(/\S+) \(0x`).FindAllStringSubmatch(string(needs), -1) {
		paths = append(paths, library[1])
	}
	slices.Sort(paths)

	entries := []tarfile.Entry{tarfile.Symlink("usr/local/bin/ipset", ipset), tarfile.Symlink("usr/local/bin/nft", nft)}
	for _, name := range []string{"iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore"} {
		entries = append(entries, tarfile.Symlink("usr/local/bin/"+name, iptables))
	}
	for _, path := range slices.Compact(paths) {
		content, err := os.ReadFile(path)
		must(t, err)
		entries = append(entries, tarfile.Program(path[1:], content))
	}
	return l.writeImage(t, kubeProxyImage, l.programs["kube-proxy"], entries...)
}

func (l *lab) writeImage(t *testing.T, name, program string, others ...tarfile.Entry) (path string) {
	binary, err := os.ReadFile(program)
	must(t, err)
	image, err := ociimage.Build(ociimage.Spec{Arch: "amd64", Program: filepath.Base(program), Binary: binary, Others: others})
	must(t, err)
	archive, err := ociimage.Archive(image, name)
	must(t, err)
	path = l.path(filepath.Base(program) + ".tar")
	must(t, os.WriteFile(path, archive, 0o644))
	return path
}
