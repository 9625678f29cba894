package main

import (
	"bytes"
	"debug/elf"
	"fmt"
	"maps"
	"os"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/ipvs-proxy/ipvs-proxy/tools/ociimage"
	"github.com/ipvs-proxy/ipvs-proxy/tools/tarfile"
)

const (
	mebibyte     = 1 << 20
	maxImageSize = 15 * mebibyte // of one architecture, which is what a node pulls
)

// writeImage writes one archive, with an image of each binary.
func writeImage(out, name, version string, limit int64, binaryPaths ...string) error {
	binaries, err := readBinaries(binaryPaths)
	if err != nil {
		return err
	}
	images, err := buildImages(binaries, version, limit)
	if err != nil {
		return err
	}
	var archive []byte
	if len(images) == 1 {
		archive, err = ociimage.Archive(images[0], name)
	} else {
		archive, _, err = ociimage.IndexArchive(images, name)
	}
	if err != nil {
		return err
	}
	if err := os.WriteFile(out, archive, 0o644); err != nil {
		return err
	}
	fmt.Printf("%s: %s\n", out, name)
	return nil
}

// buildImages makes an image of each binary, in the order of their architectures, and prints each size.
func buildImages(binaries map[string][]byte, version string, limit int64) ([]v1.Image, error) {
	var images []v1.Image
	for _, arch := range slices.Sorted(maps.Keys(binaries)) {
		image, err := buildImage(arch, binaries[arch], version)
		if err != nil {
			return nil, err
		}
		size, err := ociimage.CompressedSize(image)
		if err != nil {
			return nil, err
		}
		if size > limit {
			return nil, fmt.Errorf("the image for %s is %.1f MiB compressed, above the limit of %d MiB", arch, float64(size)/mebibyte, limit/mebibyte)
		}
		images = append(images, image)
		fmt.Printf("the image for linux/%s is %.1f MiB compressed\n", arch, float64(size)/mebibyte)
	}
	return images, nil
}

// buildImage makes the image that the Dockerfile describes.
func buildImage(arch string, binary []byte, version string) (v1.Image, error) {
	return ociimage.Build(ociimage.Spec{
		Arch: arch, Program: "ipvs-proxy", Binary: binary,
		Others: []tarfile.Entry{
			tarfile.Symlink("usr/local/bin/kube-proxy", "ipvs-proxy"),
			tarfile.Symlink("go-runner", "usr/local/bin/ipvs-proxy"),
			tarfile.Folder("etc"), tarfile.Folder("etc/ssl"), tarfile.File(rootsPath, publicRoots()),
		},
		Labels: map[string]string{
			"org.opencontainers.image.title":    "ipvs-proxy",
			"org.opencontainers.image.licenses": "Apache-2.0",
			"org.opencontainers.image.version":  version,
		},
	})
}

// readBinaries returns the files' contents by architecture.
func readBinaries(paths []string) (map[string][]byte, error) {
	binaries := map[string][]byte{}
	for _, path := range paths {
		binary, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		arch, err := architecture(binary)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if binaries[arch] != nil {
			return nil, fmt.Errorf("%s: a second program for %s", path, arch)
		}
		binaries[arch] = binary
	}
	return binaries, nil
}

// architecture returns the GOARCH of a binary. It reads the ELF header, so that an image cannot be labelled with the wrong architecture.
func architecture(binary []byte) (string, error) {
	file, err := elf.NewFile(bytes.NewReader(binary))
	if err != nil {
		return "", fmt.Errorf("not a Linux program: %w", err)
	}
	switch file.Machine {
	case elf.EM_X86_64:
		return "amd64", nil
	case elf.EM_AARCH64:
		return "arm64", nil
	default:
		return "", fmt.Errorf("built for %v; want amd64 or arm64", file.Machine)
	}
}
