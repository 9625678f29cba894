package guest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest/wire"
)

// bootModules drive the guest's devices and root. All others load on demand,
// as on a real node.
var bootModules = []string{"virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio", "9p", "overlay"}

// writeInitramfs packs the init program and its modules into a file in config.Share.
func writeInitramfs(ctx context.Context, kernel fetch.Kernel, config Config) (path string, err error) {
	init := filepath.Join(config.Share, "init")
	if err := gobuild.ProgramFor(ctx, config.Arch, gobuild.Module+"/e2e/internal/guest/init", init); err != nil {
		return "", err
	}
	dir := filepath.Join(kernel.Modules, kernel.Release)
	dependencies, err := os.ReadFile(filepath.Join(dir, "modules.dep"))
	if err != nil {
		return "", err
	}
	files := []string{init}
	setup := wire.Setup{Modules: kernel.Modules, Share: config.Share}
	if config.Arch != gobuild.AMD64 {
		setup.Userland, err = fetch.Userland(ctx, config.Arch)
		if err != nil {
			return "", err
		}
	}
	for _, module := range loadOrder(string(dependencies), bootModules) {
		files = append(files, filepath.Join(dir, module))
		setup.BootModules = append(setup.BootModules, filepath.Base(module))
	}

	var archive cpio
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			return "", err
		}
		archive.add(filepath.Base(file), content)
	}
	content, err := json.Marshal(setup)
	if err != nil {
		return "", err
	}
	archive.add(wire.SetupFile, content)
	archive.add("TRAILER!!!", nil)
	path = filepath.Join(config.Share, "initramfs")
	return path, os.WriteFile(path, archive.Bytes(), 0o644)
}

// loadOrder returns the files of the named modules, each after the files that it depends on.
// dependencies is the text of modules.dep. A module that is built in has no file.
func loadOrder(dependencies string, names []string) []string {
	var order []string
	for line := range strings.Lines(dependencies) {
		file, needs, _ := strings.Cut(line, ":")
		if name, _, _ := strings.Cut(filepath.Base(file), "."); !slices.Contains(names, name) {
			continue
		}
		for _, file := range slices.Backward(append([]string{file}, strings.Fields(needs)...)) {
			if !slices.Contains(order, file) {
				order = append(order, file)
			}
		}
	}
	return order
}

// cpio is an archive of executable files in the kernel's "newc" format.
type cpio struct{ bytes.Buffer }

func (a *cpio) add(name string, content []byte) {
	const mode, links, fileSize, nameSize, fields = 1, 4, 6, 11, 13
	a.WriteString("070701")
	for _, field := range [fields]int{mode: unix.S_IFREG | 0o755, links: 1, fileSize: len(content), nameSize: len(name) + 1} {
		fmt.Fprintf(a, "%08x", field)
	}
	a.writePadded([]byte(name + "\x00"))
	a.writePadded(content)
}

func (a *cpio) writePadded(p []byte) {
	a.Write(p)
	a.Write(make([]byte, -a.Len()&3))
}
