package ociimage

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/ipvs-proxy/ipvs-proxy/tools/tarfile"
)

// Archive returns an OCI archive of the image under a name such as
// "localhost/ipvs-proxy:dev". It also has the list that "docker load" reads.
func Archive(image v1.Image, reference string) ([]byte, error) {
	var l layout
	descriptor, docker, err := l.addImage(image)
	if err != nil {
		return nil, err
	}
	docker.RepoTags = []string{reference}
	list, err := json.Marshal(tarball.Manifest{docker})
	if err != nil {
		return nil, err
	}
	return l.pack(descriptor, reference, tarfile.File("manifest.json", list))
}

// IndexArchive returns an OCI archive in which one name stands for an image of each architecture.
// The archive lacks the list that "docker load" reads, because that list cannot express several architectures.
// The digest is that of the index, by which a node can pull the image.
func IndexArchive(images []v1.Image, reference string) ([]byte, v1.Hash, error) {
	var l layout
	var manifests []v1.Descriptor
	for _, image := range images {
		config, err := image.ConfigFile()
		if err != nil {
			return nil, v1.Hash{}, fmt.Errorf("read the image: %w", err)
		}
		descriptor, _, err := l.addImage(image)
		if err != nil {
			return nil, v1.Hash{}, err
		}
		descriptor.Platform = config.Platform()
		manifests = append(manifests, descriptor)
	}
	index, err := marshalIndex(manifests...)
	if err != nil {
		return nil, v1.Hash{}, err
	}
	root := l.addBlob(types.OCIImageIndex, index)
	archive, err := l.pack(root, reference)
	return archive, root.Digest, err
}

// A layout collects the blobs of an archive.
type layout struct{ blobs []tarfile.Entry }

func (l *layout) addBlob(mediaType types.MediaType, content []byte) v1.Descriptor {
	digest := v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sha256.Sum256(content))}
	l.blobs = append(l.blobs, tarfile.File(blobPath(digest), content))
	return v1.Descriptor{MediaType: mediaType, Digest: digest, Size: int64(len(content))}
}

// addImage returns the image's entry for an OCI index, and for Docker's list.
func (l *layout) addImage(image v1.Image) (oci v1.Descriptor, docker tarball.Descriptor, err error) {
	manifest, manifestErr := image.RawManifest()
	config, configErr := image.RawConfigFile()
	layers, layersErr := image.Layers()
	if err := errors.Join(manifestErr, configErr, layersErr); err != nil {
		return oci, docker, fmt.Errorf("read the image: %w", err)
	}
	oci = l.addBlob(types.OCIManifestSchema1, manifest)
	docker.Config = blobPath(l.addBlob(types.OCIConfigJSON, config).Digest)
	for _, layer := range layers {
		content, err := readLayer(layer)
		if err != nil {
			return oci, docker, fmt.Errorf("read a layer: %w", err)
		}
		docker.Layers = append(docker.Layers, blobPath(l.addBlob(types.OCILayer, content).Digest))
	}
	return oci, docker, nil
}

// pack returns the archive, in which the reference names the blob root.
func (l *layout) pack(root v1.Descriptor, reference string, others ...tarfile.Entry) ([]byte, error) {
	tag, err := parseName(reference)
	if err != nil {
		return nil, err
	}
	root.Annotations = map[string]string{"io.containerd.image.name": reference, "org.opencontainers.image.ref.name": tag.TagStr()}
	index, err := marshalIndex(root)
	if err != nil {
		return nil, err
	}
	entries := append([]tarfile.Entry{tarfile.File("oci-layout", []byte(`{"imageLayoutVersion":"1.0.0"}`))}, l.blobs...)
	entries = append(entries, tarfile.File("index.json", index))
	return tarfile.Pack(append(entries, others...)...)
}

func marshalIndex(manifests ...v1.Descriptor) ([]byte, error) {
	return json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: manifests})
}

// parseName accepts only a full image name, with a registry and a tag. containerd stores a name as it is given,
// but the kubelet completes a short name before it asks, and would not find the image.
func parseName(reference string) (name.Tag, error) {
	host, _, hasPath := strings.Cut(reference, "/")
	tag, err := name.NewTag(reference, name.WithDefaultTag(""))
	if err == nil && (!hasPath || host != "localhost" && !strings.ContainsAny(host, ".:") || tag.TagStr() == "") {
		err = errors.New("it lacks a registry or a tag")
	}
	if err != nil {
		return tag, fmt.Errorf("image name %q: %w; want one like localhost/ipvs-proxy:dev", reference, err)
	}
	return tag, nil
}

func readLayer(layer v1.Layer) ([]byte, error) {
	reader, err := layer.Compressed()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return io.ReadAll(reader)
}

func blobPath(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }
