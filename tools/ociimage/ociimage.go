// Package ociimage turns one static program into a container image, without a
// container engine. The same program always gives the same bytes.
package ociimage

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/ipvs-proxy/ipvs-proxy/tools/tarfile"
)

const binFolder = "usr/local/bin"

// Spec describes an image that holds one program, in /usr/local/bin.
type Spec struct {
	Arch    string // as in GOARCH
	Program string // the file's name, and the entry point
	Binary  []byte
	Others  []tarfile.Entry // links to the program, and other files; each comes after its folder
	Labels  map[string]string
}

// Build returns the image.
func Build(spec Spec) (v1.Image, error) {
	program := path.Join(binFolder, spec.Program)
	entries := []tarfile.Entry{
		tarfile.Folder("usr"), tarfile.Folder("usr/local"), tarfile.Folder(binFolder),
		tarfile.Program(program, spec.Binary),
	}
	files, err := tarfile.Pack(append(entries, spec.Others...)...)
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(
		func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressionLevel(gzip.DefaultCompression), tarball.WithCompressedCaching)
	if err != nil {
		return nil, fmt.Errorf("make the layer: %w", err)
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           "linux",
		Architecture: spec.Arch,
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       v1.Config{Entrypoint: []string{"/" + program}, Env: []string{"PATH=/" + binFolder}, Labels: spec.Labels},
	})
	if err != nil {
		return nil, fmt.Errorf("configure the image: %w", err)
	}
	return mutate.AppendLayers(base, layer)
}

// CompressedSize returns the bytes that a node pulls.
func CompressedSize(image v1.Image) (int64, error) {
	manifest, err := image.Manifest()
	if err != nil {
		return 0, err
	}
	size := manifest.Config.Size
	for _, layer := range manifest.Layers {
		size += layer.Size
	}
	return size, nil
}
