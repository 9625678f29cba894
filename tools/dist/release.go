package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/tools/ociimage"
	"github.com/ipvs-proxy/ipvs-proxy/tools/tarfile"
)

// releaseFiles holds the content of each file of a release, by the file's name.
type releaseFiles map[string][]byte

// writeRelease replaces the folder "release" in parent. docs/releasing.md describes the files.
func writeRelease(parent string, binaryPaths []string) error {
	p, err := readParameters(os.Getenv)
	if err != nil {
		return err
	}
	var programs []program
	for _, path := range binaryPaths {
		next, err := readProgram(path)
		if err != nil {
			return err
		}
		programs = append(programs, next)
	}
	files, err := buildRelease(p, programs)
	if err != nil {
		return err
	}
	dir := filepath.Join(parent, "release")
	if err := files.replace(dir); err != nil {
		return err
	}
	fmt.Printf("%s: %d files, with the image %s", dir, len(files), files["image.txt"])
	return nil
}

func buildRelease(p parameters, programs []program) (releaseFiles, error) {
	programs = slices.SortedFunc(slices.Values(programs), func(a, b program) int {
		return cmp.Compare(a.archiveName(p.version), b.archiveName(p.version))
	})
	proxies := named(programs, proxyName)
	plugins := named(programs, pluginName)
	if len(proxies) == 0 || len(plugins) == 0 {
		return nil, errors.New("a release needs the proxy and the plug-in, each for at least one platform")
	}
	image, pinned, err := packReleaseImage(p, proxies)
	if err != nil {
		return nil, err
	}
	files := releaseFiles{
		proxyName + "-" + p.version + "-image.tar": image,
		"image.txt": []byte(pinned.image() + "\n"),
	}
	if err := files.addProxies(pinned, proxies); err != nil {
		return nil, err
	}
	if err := files.addPlugins(p, plugins); err != nil {
		return nil, err
	}
	files[proxyName+"-"+p.chartVersion()+".tgz"], err = packChart(pinned.rewrite)
	if err != nil {
		return nil, err
	}
	files[proxyName+"-"+p.version+".cdx.json"], err = marshalSBOM(p.version, programs)
	if err != nil {
		return nil, err
	}
	files["SHA256SUMS"] = files.checksums()
	return files, nil
}

// addProxies adds an archive for each binary, and an archive of the manifests alone.
func (files releaseFiles) addProxies(pinned pin, proxies []program) (err error) {
	for _, proxy := range proxies {
		files[proxy.archiveName(pinned.version)], err = packShipped(pinned.rewrite, tarfile.Program(proxy.fileName(), proxy.binary))
		if err != nil {
			return err
		}
	}
	files[proxyName+"-"+pinned.version+"-manifests.tar.gz"], err = packShipped(pinned.rewrite)
	return err
}

// addPlugins adds an archive for each binary, and the krew manifest.
// An archive has no link for shell completion, because krew cannot unpack a link.
func (files releaseFiles) addPlugins(p parameters, plugins []program) error {
	license, err := os.ReadFile("LICENSE")
	if err != nil {
		return err
	}
	for _, plugin := range plugins {
		files[plugin.archiveName(p.version)], err = compress(tarfile.Program(plugin.fileName(), plugin.binary), tarfile.File("LICENSE", license))
		if err != nil {
			return err
		}
	}
	files[krewName+".yaml"], err = marshalKrewManifest(p, plugins, files)
	return err
}

func named(programs []program, name string) []program {
	return slices.DeleteFunc(slices.Clone(programs), func(p program) bool { return p.name != name })
}

// packReleaseImage returns the OCI archive of the proxies, and the pin that names this image.
func packReleaseImage(p parameters, proxies []program) ([]byte, pin, error) {
	binaries := map[string][]byte{}
	for _, proxy := range proxies {
		binaries[proxy.arch] = proxy.binary
	}
	images, err := buildImages(binaries, p.version, maxImageSize)
	if err != nil {
		return nil, pin{}, err
	}
	archive, digest, err := ociimage.IndexArchive(images, p.repository()+":"+p.version)
	return archive, pin{p, digest}, err
}

func checksum(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

// checksums returns the list that "sha256sum --check" reads.
func (files releaseFiles) checksums() (list []byte) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		list = fmt.Appendf(list, "%s  %s\n", checksum(files[name]), name)
	}
	return list
}

// replace makes the files the only content of dir. It fills another folder first, so that dir never holds half a release.
func (files releaseFiles) replace(dir string) error {
	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	if err := os.MkdirAll(partial, 0o755); err != nil {
		return err
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(partial, name), content, 0o644); err != nil {
			return err
		}
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return os.Rename(partial, dir)
}
