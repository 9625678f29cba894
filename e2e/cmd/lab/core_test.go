package main

import (
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
)

// Without this test, a scenario that is renamed would drop out of the core scenarios unnoticed.
func TestEveryCoreScenarioExists(t *testing.T) {
	suites, err := findSuites(t.Context(), scenarioTag, "_test.go", corePattern(), gobuild.Module+"/e2e")
	if err != nil || len(suites) != 1 {
		t.Fatalf("found %d suites and the error %v, want one suite", len(suites), err)
	}
	for _, name := range coreScenarios {
		if !slices.Contains(suites[0].tests, name) {
			t.Errorf("core.go lists %s, but ./e2e has no such scenario", name)
		}
	}
}
