package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/neighbours"
)

// neighboursFolder returns the path under which the guest finds the folder.
func neighboursFolder(dir string) (string, error) {
	if dir == "" {
		return "", errors.New("set NEIGHBOURS to the folder with the neighbours' programs, which docs/testing.md lists")
	}
	return filepath.Abs(dir)
}

// useNeighbours passes the folder of the neighbours' programs to a suite. It fails if a file that the suite's tests need is missing.
func (s *suite) useNeighbours(dir string) error {
	if missing := neighbours.Missing(dir, s.tests); len(missing) > 0 {
		return fmt.Errorf("%s lacks %s; docs/testing.md says what they are", dir, strings.Join(missing, ", "))
	}
	s.args = append(s.args, "-neighbours="+dir)
	return nil
}

// runEachAlone gives each test of a suite a new guest and a new control plane, since a CNI
// or a policy engine changes more of a node than a test could undo.
func (l *lab) runEachAlone(ctx context.Context, s *suite) error {
	var failed []string
	for _, test := range s.tests {
		dir := filepath.Join(l.dir, test)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		one := *s
		// These override the suite's flags of the same names.
		one.args = slices.Concat(s.args, []string{"-test.run=^" + test + "$", "-lab-dir=" + dir})
		err := l.runInGuest(ctx, gobuild.AMD64, dir, []*suite{&one}, suiteTimeout)
		if _, testFailed := errors.AsType[exitStatus](err); testFailed {
			failed = append(failed, test)
		} else if err != nil {
			return err
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("failed: %s", strings.Join(failed, ", "))
	}
	return nil
}
