package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// parameters are the variables of "make release".
type parameters struct {
	version     string // begins with "v"
	registry    string // a host, and perhaps a path
	downloadURL string
	docsURL     string // may be empty
}

const (
	number     = `(0|[1-9]\d*)`
	preRelease = `(` + number + `|\d*[A-Za-z-][0-9A-Za-z-]*)`
	hostLabel  = `[a-z0-9]([-a-z0-9]*[a-z0-9])?`

	maxTagLength = 128 // of an image
)

var (
	// Helm and krew need a semantic version. An image tag cannot hold the "+" of build metadata.
	versionForm = regexp.MustCompile(`^v` + number + `\.` + number + `\.` + number + `(-` + preRelease + `(\.` + preRelease + `)*)?$`)
	// A container runtime reads the first part of a name as a host only if it is localhost, or has a dot or a port.
	registryForm = regexp.MustCompile(`^(localhost|` + hostLabel + `:\d+|` + hostLabel + `(\.` + hostLabel + `)+(:\d+)?)(/[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*)*$`)
	// A path is appended to the address, so the address has no query and no fragment.
	// These characters need no quotes in YAML, and the chart's schema accepts them.
	urlForm = regexp.MustCompile(`^https?://[A-Za-z0-9][-A-Za-z0-9.]*(:\d+)?(/[-A-Za-z0-9._~%/@+=,]*)?$`)
)

// readParameters reads the variables from the environment, where make puts them. The error names every bad variable.
func readParameters(getenv func(string) string) (parameters, error) {
	p := parameters{
		version:     "v" + strings.TrimPrefix(getenv("VERSION"), "v"),
		registry:    strings.TrimRight(getenv("REGISTRY"), "/"),
		downloadURL: strings.TrimRight(getenv("DOWNLOAD_URL"), "/"),
		docsURL:     strings.TrimRight(getenv("DOCS_URL"), "/"),
	}
	var problems []error
	require := func(valid bool, name, want string) {
		switch {
		case valid:
		case getenv(name) == "":
			problems = append(problems, fmt.Errorf("%s is missing: give %s", name, want))
		default:
			problems = append(problems, fmt.Errorf("%s is %q: give %s", name, getenv(name), want))
		}
	}
	require(versionForm.MatchString(p.version) && len(p.version) <= maxTagLength, "VERSION",
		`a semantic version such as v1.2.3 or v1.2.3-rc.1, with no "+" and at most 128 characters`)
	require(registryForm.MatchString(p.registry), "REGISTRY",
		"the registry that will hold the image, as HOST or HOST/PATH, in lower case and with no scheme or tag")
	require(urlForm.MatchString(p.downloadURL), "DOWNLOAD_URL",
		"the web address of the folder that will hold the release's files, as https://HOST/PATH")
	require(getenv("DOCS_URL") == "" || urlForm.MatchString(p.docsURL), "DOCS_URL",
		"the web address of the folder that contains docs/, as https://HOST/PATH")
	return p, errors.Join(problems...)
}

// repository returns the name of the image, without a tag.
func (p parameters) repository() string { return p.registry + "/" + proxyName }

// chartVersion returns the version as Helm writes it, without the "v".
func (p parameters) chartVersion() string { return strings.TrimPrefix(p.version, "v") }
