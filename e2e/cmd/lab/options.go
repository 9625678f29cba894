package main

import (
	"errors"
	"flag"
	"io"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
)

// testOptions are the flags and arguments of "lab test".
type testOptions struct {
	kernelTests, scenarios bool
	short, core            bool
	arch                   gobuild.Arch
	run, proxy             string
	soak                   time.Duration
	neighbours             string // the folder with the neighbours' programs
	packages               []string
}

func parseTestOptions(args []string) (testOptions, error) {
	o := testOptions{arch: gobuild.AMD64}
	flags := flag.NewFlagSet("lab test", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&o.kernelTests, "kernel-tests", false, "")
	flags.BoolVar(&o.scenarios, "scenarios", false, "")
	flags.BoolVar(&o.short, "short", false, "")
	flags.BoolVar(&o.core, "core", false, "")
	flags.Func("arch", "", func(name string) (err error) {
		o.arch, err = gobuild.ParseArch(name)
		return err
	})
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
	if o.core && (!o.scenarios || o.run != "") {
		return o, errors.New("--core needs --scenarios, and cannot be used with --run")
	}
	if o.arch != gobuild.AMD64 && (o.neighbours != "" || o.proxy == "kube-proxy") {
		return o, errors.New("--neighbours and --proxy=kube-proxy need an amd64 guest")
	}
	o.packages = flags.Args()
	if len(o.packages) == 0 {
		o.packages = []string{"./..."}
	}
	return o, nil
}

// tools returns the programs that this machine needs for the run.
func (o testOptions) tools() []fetch.Tool {
	// An arm64 guest has its own copies of the network tools, but they read this machine's files in /etc.
	tools := append(slices.Clone(fetch.NetworkTools), fetch.Depmod)
	if o.arch == gobuild.ARM64 {
		return append(tools, fetch.QEMUForARM64)
	}
	if o.scenarios && !o.short {
		tools = append(tools, fetch.SIPp)
	}
	return append(tools, fetch.QEMU)
}
