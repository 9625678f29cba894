package main

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"runtime/debug"
	"slices"
	"strings"
)

// An sbom is a CycloneDX document. It has no time and no serial number, so that each build gives the same bytes.
type sbom struct {
	Format      string `json:"bomFormat"`
	SpecVersion string `json:"specVersion"`
	Version     int    `json:"version"`
	Metadata    struct {
		Component component `json:"component"`
	} `json:"metadata"`
	Components   []component  `json:"components"`
	Dependencies []dependency `json:"dependencies"`
}

type component struct {
	Ref     string `json:"bom-ref"`
	Type    string `json:"type"`
	Name    string `json:"name"`
	Version string `json:"version"`
	PURL    string `json:"purl,omitempty"`
	Hashes  []hash `json:"hashes,omitempty"`
}

type hash struct {
	Algorithm string `json:"alg"`
	Content   string `json:"content"`
}

type dependency struct {
	Ref       string   `json:"ref"`
	DependsOn []string `json:"dependsOn"`
}

// marshalSBOM lists each program, and the Go modules that are linked into that program.
func marshalSBOM(version string, programs []program) ([]byte, error) {
	s := sbom{Format: "CycloneDX", SpecVersion: "1.6", Version: 1}
	s.Metadata.Component = component{Ref: proxyName, Type: "application", Name: proxyName, Version: version}
	release := dependency{Ref: proxyName}
	libraries := map[string]component{}
	for _, p := range programs {
		ref := p.os + "-" + p.arch + "/" + p.fileName()
		s.Components = append(s.Components, component{
			Ref: ref, Type: "application", Name: ref, Version: version, Hashes: []hash{{"SHA-256", checksum(p.binary)}},
		})
		release.DependsOn = append(release.DependsOn, ref)
		linked := dependency{Ref: ref}
		for _, library := range librariesOf(p.info) {
			libraries[library.Ref] = library
			linked.DependsOn = append(linked.DependsOn, library.Ref)
		}
		s.Dependencies = append(s.Dependencies, linked)
	}
	s.Dependencies = append(s.Dependencies, release)
	for _, ref := range slices.Sorted(maps.Keys(libraries)) {
		s.Components = append(s.Components, libraries[ref])
	}
	text, err := json.MarshalIndent(s, "", "  ")
	return append(text, '\n'), err
}

// librariesOf returns the modules of a binary. Go's standard library has the name that Go's vulnerability database gives it.
func librariesOf(info *debug.BuildInfo) (libraries []component) {
	standard := &debug.Module{Path: "stdlib", Version: "v" + strings.TrimPrefix(info.GoVersion, "go")}
	for _, module := range slices.Concat([]*debug.Module{standard}, info.Deps) {
		module = cmp.Or(module.Replace, module)
		purl := "pkg:golang/" + module.Path + "@" + url.QueryEscape(module.Version)
		libraries = append(libraries, component{Ref: purl, Type: "library", Name: module.Path, Version: module.Version, PURL: purl})
	}
	return libraries
}
