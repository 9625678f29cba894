package main

import "sigs.k8s.io/yaml"

// krewName is the plug-in's name in "kubectl ipvs". krew wants the manifest's file to have the same name.
const krewName = "ipvs"

type krewManifest struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec struct {
		Version          string         `json:"version"`
		Homepage         string         `json:"homepage,omitempty"`
		ShortDescription string         `json:"shortDescription"`
		Description      string         `json:"description"`
		Platforms        []krewPlatform `json:"platforms"`
	} `json:"spec"`
}

type krewPlatform struct {
	Selector struct {
		MatchLabels struct {
			OS   string `json:"os"`
			Arch string `json:"arch"`
		} `json:"matchLabels"`
	} `json:"selector"`
	URI    string `json:"uri"`
	SHA256 string `json:"sha256"`
	Bin    string `json:"bin"`
}

// marshalKrewManifest describes the archives of the plug-ins. files must already hold those archives.
func marshalKrewManifest(p parameters, plugins []program, files releaseFiles) ([]byte, error) {
	m := krewManifest{APIVersion: "krew.googlecontainertools.github.com/v1alpha2", Kind: "Plugin"}
	m.Metadata.Name = krewName
	m.Spec.Version = p.version
	m.Spec.Homepage = p.docsURL
	m.Spec.ShortDescription = "Inspect the Services that ipvs-proxy serves"
	m.Spec.Description = "Shows how ipvs-proxy serves a Service on each node, and why it rejects a connection.\n" +
		"Also checks whether a cluster is ready to change from kube-proxy to ipvs-proxy.\n"
	for _, plugin := range plugins {
		archive := plugin.archiveName(p.version)
		platform := krewPlatform{URI: p.downloadURL + "/" + archive, SHA256: checksum(files[archive]), Bin: plugin.fileName()}
		platform.Selector.MatchLabels.OS = plugin.os
		platform.Selector.MatchLabels.Arch = plugin.arch
		m.Spec.Platforms = append(m.Spec.Platforms, platform)
	}
	return yaml.Marshal(m)
}
