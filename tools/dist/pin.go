package main

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// checkoutImage is the image that the manifests of a checkout name.
const checkoutImage = "localhost/ipvs-proxy:dev"

// A pin rewrites the files of a checkout, so that they name the version and the image of one release.
type pin struct {
	parameters
	digest v1.Hash
}

func (p pin) tag() string   { return p.version + "@" + p.digest.String() }
func (p pin) image() string { return p.repository() + ":" + p.tag() }

// rewrite returns a file as the release ships it. name is the file's path in the checkout.
func (p pin) rewrite(name string, content []byte) ([]byte, error) {
	text := string(content)
	switch {
	case name == chartFolder+"/Chart.yaml":
		return setValues(name, text, yamlValue{"version", p.chartVersion()}, yamlValue{"appVersion", p.version})
	case name == chartFolder+"/values.yaml":
		// The digest is part of the tag. In image.digest, it would silently overrule a tag that the user sets.
		return setValues(name, text, yamlValue{"  repository", p.repository()}, yamlValue{"  tag", p.tag()}, yamlValue{"  docsURL", p.docsURL})
	case strings.HasPrefix(name, chartFolder+"/"):
		// The chart's templates add the image and the address of the docs.
	case path.Ext(name) == ".yaml":
		text = strings.ReplaceAll(text, checkoutImage, p.image())
		if p.docsURL != "" {
			text = strings.ReplaceAll(text, "runbook_url: docs/", "runbook_url: "+p.docsURL+"/docs/")
		}
	case path.Ext(name) == ".md":
		// The manual puts the operator's image into a manifest with sed. The pattern must match the shipped manifest.
		text = strings.ReplaceAll(text, "s|"+checkoutImage+"|", "s|"+p.image()+"|")
	}
	return []byte(text), nil
}

// A yamlValue is a key, with its indentation, and a string.
type yamlValue struct{ key, value string }

// setValues replaces one line for each value. It edits the text, which keeps the file's comments and layout.
func setValues(name, text string, values ...yamlValue) ([]byte, error) {
	for _, v := range values {
		line := regexp.MustCompile(`(?m)^` + v.key + `: .*$`)
		if count := len(line.FindAllString(text, -1)); count != 1 {
			return nil, fmt.Errorf("%s has %d lines that begin with %q; want one", name, count, v.key+":")
		}
		text = line.ReplaceAllLiteralString(text, fmt.Sprintf("%s: %q", v.key, v.value))
	}
	return []byte(text), nil
}
