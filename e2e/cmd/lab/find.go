package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// The build tags of tests that need the guest.
const (
	kernelTag     = "kernel"
	scenarioTag   = "e2e"
	soakTag       = "soak"
	neighboursTag = "neighbours"
)

// findSuites finds the tests that match run in the files whose names end in suffix.
// Each suite lists those tests by name. Its binary also holds the package's unit tests,
// which should not run again in the guest: the host runs them ten times faster.
func findSuites(ctx context.Context, tag, suffix, run string, patterns ...string) ([]*suite, error) {
	top, subtests, nested := strings.Cut(run, "/")
	wanted, err := regexp.Compile(top)
	if err != nil {
		return nil, fmt.Errorf("bad test pattern: %w", err)
	}
	packages, err := listPackages(ctx, tag, patterns)
	if err != nil {
		return nil, err
	}
	var suites []*suite
	for _, pkg := range packages {
		var names []string
		for _, file := range slices.Concat(pkg.TestGoFiles, pkg.XTestGoFiles) {
			if !strings.HasSuffix(file, suffix) {
				continue
			}
			found, err := testsIn(filepath.Join(pkg.Dir, file))
			if err != nil {
				return nil, err
			}
			names = append(names, found...)
		}
		names = slices.DeleteFunc(names, func(name string) bool { return !wanted.MatchString(name) })
		if len(names) == 0 {
			continue
		}
		pattern := "^(" + strings.Join(names, "|") + ")$"
		if nested {
			pattern += "/" + subtests
		}
		suites = append(suites, &suite{pkg: pkg.ImportPath, dir: pkg.Dir, tag: tag, tests: names, args: []string{"-test.run=" + pattern}})
	}
	return suites, nil
}

type listedPackage struct {
	ImportPath, Dir           string
	TestGoFiles, XTestGoFiles []string
}

func listPackages(ctx context.Context, tag string, patterns []string) ([]listedPackage, error) {
	args := []string{"list", "-find", "-tags", tag, "-json=ImportPath,Dir,TestGoFiles,XTestGoFiles"}
	cmd := exec.CommandContext(ctx, "go", append(args, patterns...)...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	var packages []listedPackage
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var pkg listedPackage
		if err := decoder.Decode(&pkg); err != nil {
			return nil, fmt.Errorf("read the output of go list: %w", err)
		}
		packages = append(packages, pkg)
	}
	return packages, nil
}

var testName = regexp.MustCompile(`^(Test|Fuzz|Example)($|\P{Ll})`)

func testsIn(path string) ([]string, error) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, decl := range file.Decls {
		if f, ok := decl.(*ast.FuncDecl); ok && f.Recv == nil && f.Name.Name != "TestMain" && testName.MatchString(f.Name.Name) {
			names = append(names, f.Name.Name)
		}
	}
	return names, nil
}
