package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
)

func TestArchChoosesTheGuestAndItsQEMU(t *testing.T) {
	for args, want := range map[string]struct {
		arch gobuild.Arch
		qemu fetch.Tool
	}{
		"--scenarios":              {gobuild.AMD64, fetch.QEMU},
		"--scenarios --arch=arm64": {gobuild.ARM64, fetch.QEMUForARM64},
	} {
		options, err := parseTestOptions(strings.Fields(args))
		if err != nil {
			t.Fatal(err)
		}
		if options.arch != want.arch || !slices.Contains(options.tools(), want.qemu) {
			t.Errorf("%s: got %s with %v, want %s with %v", args, options.arch, options.tools(), want.arch, want.qemu)
		}
	}
}

func TestOptionsThatCannotWorkAreRefused(t *testing.T) {
	for args, want := range map[string]string{
		"--scenarios --arch=aarch64":                  "want amd64 or arm64",
		"--scenarios --arch=arm64 --proxy=kube-proxy": "need an amd64 guest",
		"--neighbours=. --arch=arm64":                 "need an amd64 guest",
		"--kernel-tests --core":                       "--core needs --scenarios",
		"--scenarios --core --run=TestSCTP":           "cannot be used with --run",
	} {
		_, err := parseTestOptions(strings.Fields(args))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got the error %v, want %q", args, err, want)
		}
	}
}
