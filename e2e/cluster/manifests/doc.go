// Package manifests tests the chart and the alert rules in deploy with the real
// helm and promtool, and with no cluster. It also renders the files that derive
// from the chart: run "go generate" here after a change of it.
// It checks the GitHub Actions workflows too, with actionlint.
package manifests

//go:generate go test -run=TestGeneratedFilesAreCurrent -update
