package main

import (
	"encoding/pem"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// rootsPath is one of the paths at which Go looks for root certificates. It is outside /etc/ssl/certs,
// because kOps mounts a folder of the node over that folder.
const rootsPath = "etc/ssl/cert.pem"

// publicRoots returns the root certificates that Mozilla trusts, for an API server with a public certificate.
// The image holds them as a file, which Go reads only if a kubeconfig names no certificate authority.
// Roots that are linked into the binary would be parsed at every start.
func publicRoots() (text []byte) {
	for root := range bundle.Roots() {
		// Skip roots with a constraint, such as an end date of trust. A PEM file cannot express the constraint.
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}
