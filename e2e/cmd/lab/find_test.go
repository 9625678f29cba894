package main

import (
	"os"
	"slices"
	"testing"
	"testing/fstest"
)

func TestFindSuitesNamesOnlyKernelTests(t *testing.T) {
	dir := t.TempDir()
	err := os.CopyFS(dir, fstest.MapFS{
		"go.mod":         {Data: []byte("module example\n")},
		"unit/a_test.go": {Data: []byte("package unit\nfunc TestAdd() {}\n")},
		"both/a_test.go": {Data: []byte("package both\nfunc TestAddOnFake() {}\n")},
		"both/a_kernel_test.go": {Data: []byte(`//go:build kernel

package both

func TestMain() {}
func TestAdd() {}
func TestDelete() {}
func Testify() {}
func (fake) TestMethod() {}
`)},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)

	for run, want := range map[string][]string{
		"":         {"example/both", "-test.run=^(TestAdd|TestDelete)$"},
		"Add":      {"example/both", "-test.run=^(TestAdd)$"},
		"Add/IPv6": {"example/both", "-test.run=^(TestAdd)$/IPv6"},
		"OnFake":   nil,
	} {
		suites, err := findSuites(t.Context(), kernelTag, "_kernel_test.go", run, "./...")
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, s := range suites {
			got = append(append(got, s.pkg), s.args...)
		}
		if !slices.Equal(got, want) {
			t.Errorf("run %q: got %q, want %q", run, got, want)
		}
	}
}
