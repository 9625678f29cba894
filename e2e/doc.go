// Package e2e holds the scenarios: tests that judge a proxy binary from outside,
// with real packets, a real kernel and a real API server. Run them with
// "make test-e2e". docs/testing.md says how to write one.
package e2e
