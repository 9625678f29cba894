// Package deploy holds the manifests that are built into kubectl-ipvs.
package deploy

import _ "embed" // for go:embed

// Check is the DaemonSet that checks every node.
//
//go:embed check.yaml
var Check []byte
