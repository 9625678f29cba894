package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest"
)

// suiteTimeout ends a suite that hangs. Under emulation the scenarios take a third of this time.
const suiteTimeout = time.Hour

// A suite is the tests of one package that run in the guest.
type suite struct {
	pkg, dir, tag string
	tests         []string
	args          []string // for the test binary
	binary        string   // empty if it did not compile
}

// test compiles the chosen tests on the host and runs them in a guest.
func (l *lab) test(ctx context.Context, args []string) error {
	options, err := parseTestOptions(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "lab: %v\n\n%s", err, usage)
		return exitStatus(2)
	}
	suites, err := l.prepareSuites(ctx, options)
	if err != nil {
		return err
	}
	if err := fetch.Install(ctx, options.tools()...); err != nil {
		return err
	}
	if options.neighbours != "" {
		return l.runEachAlone(ctx, suites[0])
	}
	return l.runInGuest(ctx, options.arch, l.dir, suites, suiteTimeout+options.soak)
}

// runInGuest boots a guest and runs the suites. If they need a control plane, its files go to dir.
func (l *lab) runInGuest(ctx context.Context, arch gobuild.Arch, dir string, suites []*suite, timeout time.Duration) (err error) {
	config := guest.Config{Arch: arch, Kernel: l.kernel, Share: l.dir}
	var cluster *controlplane.ControlPlane
	if suites[0].tag != kernelTag {
		if cluster, err = controlplane.Start(ctx, dir); err != nil {
			return err
		}
		defer cluster.Close()
		config.Tap = cluster.Tap
	}
	g, err := guest.Boot(ctx, config)
	if err != nil {
		return err
	}
	defer g.Close()
	if cluster != nil {
		if err := cluster.WaitReady(ctx); err != nil {
			return err
		}
	}
	return runSuites(ctx, g, suites, timeout)
}

// prepareSuites finds and compiles the suites, and fails if there is none. The scenarios or the soak
// come first, because the first scenario needs a kernel that has loaded no module.
func (l *lab) prepareSuites(ctx context.Context, options testOptions) ([]*suite, error) {
	var suites []*suite
	if options.kernelTests {
		found, err := findSuites(ctx, kernelTag, "_kernel_test.go", options.run, options.packages...)
		if err != nil {
			return nil, err
		}
		suites = found
	}
	if options.scenarios || options.soak > 0 || options.neighbours != "" {
		tag := scenarioTag
		pkg := "/e2e"
		if options.soak > 0 {
			tag = soakTag
			pkg = "/e2e/soak"
		} else if options.neighbours != "" {
			tag = neighboursTag
			pkg = "/e2e/neighbours"
		}
		run := options.run
		if options.core {
			run = corePattern()
		}
		found, err := findSuites(ctx, tag, "_test.go", run, gobuild.Module+pkg)
		if err != nil {
			return nil, err
		}
		for _, s := range found {
			if options.neighbours != "" {
				if err := s.useNeighbours(options.neighbours); err != nil {
					return nil, err
				}
			}
			proxy, err := l.proxyUnderTest(ctx, options.arch, options.proxy)
			if err != nil {
				return nil, err
			}
			s.args = append(s.args, "-lab-dir="+l.dir, "-proxy="+proxy, fmt.Sprint("-test.short=", options.short))
			if options.arch == gobuild.AMD64 {
				if err := s.useOtherProxies(ctx); err != nil {
					return nil, err
				}
			}
			if options.soak > 0 {
				s.args = append(s.args, "-duration="+options.soak.String())
			}
		}
		suites = append(found, suites...)
	}
	if len(suites) == 0 {
		return nil, fmt.Errorf("no test in %v matches %q", options.packages, options.run)
	}
	for i, s := range suites {
		log.Printf("compiling the %s tests of %s", s.tag, s.pkg)
		binary := filepath.Join(l.dir, fmt.Sprintf("%d-%s.test", i, filepath.Base(s.pkg)))
		if err := gobuild.Test(ctx, options.arch, s.pkg, s.tag, binary); err == nil {
			s.binary = binary
		} else if ctx.Err() != nil || len(suites) == 1 {
			return nil, err
		}
	}
	return suites, nil
}

// useOtherProxies passes kube-proxy and the releases of ipvs-proxy to a suite. The lab has these programs for amd64 only.
func (s *suite) useOtherProxies(ctx context.Context) error {
	kubeProxy, err := fetch.Kubernetes(ctx, "kube-proxy")
	if err != nil {
		return err
	}
	s.args = append(s.args, "-kube-proxy="+kubeProxy)
	for _, release := range fetch.Releases {
		program, err := fetch.Released(ctx, release)
		if err != nil {
			return err
		}
		s.args = append(s.args, "-proxy-"+release.Version+"="+program)
	}
	return nil
}

func (l *lab) proxyUnderTest(ctx context.Context, arch gobuild.Arch, choice string) (path string, err error) {
	switch choice {
	case "":
		log.Print("compiling ipvs-proxy")
		path = filepath.Join(l.dir, "ipvs-proxy")
		return path, gobuild.ProgramFor(ctx, arch, gobuild.Module+"/cmd/ipvs-proxy", path)
	case "kube-proxy":
		return fetch.Kubernetes(ctx, choice)
	default:
		return findProgram(choice)
	}
}

// runSuites runs every suite, even after a failure. It then prints a summary like that of go test, with the cause of each failure.
func runSuites(ctx context.Context, g *guest.Guest, suites []*suite, timeout time.Duration) error {
	var summary string
	var failure error
	for _, s := range suites {
		if s.binary == "" {
			summary += fmt.Sprintf("FAIL\t%s [build failed]\n", s.pkg)
			failure = exitStatus(1)
			continue
		}
		began := time.Now()
		args := append([]string{s.binary, "-test.v", "-test.paniconexit0", "-test.timeout=" + timeout.String()}, s.args...)
		var output strings.Builder
		status, err := g.Run(ctx, guest.Command{Args: args, Dir: s.dir}, io.MultiWriter(os.Stdout, &output), os.Stderr)
		if err != nil {
			return err
		}
		outcome := "ok  "
		if status != 0 {
			outcome = "FAIL"
			failure = exitStatus(1)
		}
		summary += failureCauses(output.String()) + fmt.Sprintf("%s\t%s\t%.3fs\n", outcome, s.pkg, time.Since(began).Seconds())
	}
	fmt.Print(summary)
	return failure
}
