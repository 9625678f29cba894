package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest"
)

// suiteTimeout ends a suite that hangs. Under emulation the scenarios take a third of this time.
const suiteTimeout = time.Hour

type testOptions struct {
	kernelTests, scenarios bool
	short                  bool
	run, proxy             string
	soak                   time.Duration
	neighbours             string // the folder with the neighbours' programs
	packages               []string
}

// A suite is the tests of one package that run in the guest.
type suite struct {
	pkg, dir, tag string
	tests         []string
	args          []string // for the test binary
	binary        string   // empty if it did not compile
}

func parseTestOptions(args []string) (testOptions, error) {
	var o testOptions
	flags := flag.NewFlagSet("lab test", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&o.kernelTests, "kernel-tests", false, "")
	flags.BoolVar(&o.scenarios, "scenarios", false, "")
	flags.BoolVar(&o.short, "short", false, "")
	flags.Func("soak", "", func(text string) (err error) {
		if o.soak, err = time.ParseDuration(text); err == nil && o.soak <= 0 {
			return errors.New("the duration must be above zero")
		}
		return err
	})
	flags.Func("neighbours", "", func(dir string) (err error) {
		o.neighbours, err = neighboursFolder(dir)
		return err
	})
	flags.StringVar(&o.run, "run", "", "")
	flags.StringVar(&o.proxy, "proxy", "", "")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	inOneGuest := o.kernelTests || o.scenarios || o.soak > 0
	if !inOneGuest && o.neighbours == "" {
		return o, errors.New("choose --kernel-tests, --scenarios, --soak or --neighbours")
	}
	if inOneGuest && o.neighbours != "" {
		return o, errors.New("--neighbours shares its guests with no other tests")
	}
	if o.scenarios && o.soak > 0 {
		return o, errors.New("--scenarios and --soak cannot share a guest: choose one")
	}
	o.packages = flags.Args()
	if len(o.packages) == 0 {
		o.packages = []string{"./..."}
	}
	return o, nil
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
	tools := append(slices.Clone(fetch.NetworkTools), fetch.QEMU, fetch.Depmod)
	if options.scenarios && !options.short {
		tools = append(tools, fetch.SIPp)
	}
	if err := fetch.Install(ctx, tools...); err != nil {
		return err
	}
	if options.neighbours != "" {
		return l.runEachAlone(ctx, suites[0])
	}
	return l.runInGuest(ctx, l.dir, suites, suiteTimeout+options.soak)
}

// runInGuest boots a guest and runs the suites. If they need a control plane, its files go to dir.
func (l *lab) runInGuest(ctx context.Context, dir string, suites []*suite, timeout time.Duration) (err error) {
	config := guest.Config{Kernel: l.kernel, Share: l.dir}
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
		found, err := findSuites(ctx, tag, "_test.go", options.run, gobuild.Module+pkg)
		if err != nil {
			return nil, err
		}
		for _, s := range found {
			if options.neighbours != "" {
				if err := s.useNeighbours(options.neighbours); err != nil {
					return nil, err
				}
			}
			proxy, err := l.proxyUnderTest(ctx, options.proxy)
			if err != nil {
				return nil, err
			}
			kubeProxy, err := fetch.Kubernetes(ctx, "kube-proxy")
			if err != nil {
				return nil, err
			}
			s.args = append(s.args, "-lab-dir="+l.dir, "-proxy="+proxy, "-kube-proxy="+kubeProxy, fmt.Sprint("-test.short=", options.short))
			for _, release := range fetch.Releases {
				program, err := fetch.Released(ctx, release)
				if err != nil {
					return nil, err
				}
				s.args = append(s.args, "-proxy-"+release.Version+"="+program)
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
		if err := gobuild.Test(ctx, s.pkg, s.tag, binary); err == nil {
			s.binary = binary
		} else if ctx.Err() != nil || len(suites) == 1 {
			return nil, err
		}
	}
	return suites, nil
}

func (l *lab) proxyUnderTest(ctx context.Context, choice string) (path string, err error) {
	switch choice {
	case "":
		log.Print("compiling ipvs-proxy")
		path = filepath.Join(l.dir, "ipvs-proxy")
		return path, gobuild.Program(ctx, gobuild.Module+"/cmd/ipvs-proxy", path)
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
