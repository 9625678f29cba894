package rig

import (
	"errors"
	"os"
	"regexp"
	"testing"

	"github.com/moby/ipvs"
)

var netfilterModule = regexp.MustCompile(`(?m)^(ip_vs|ip_set|nf_|nft_|nfnetlink|xt_|x_tables|dummy|\w+_diag)\S*`)

// BeginCold starts a scenario on a kernel that has loaded none of the modules
// that a proxy needs, as after a boot. Only a guest's first scenario can call BeginCold.
// The rig itself loads none of these modules before the first WaitReady.
func BeginCold(t *testing.T) *Scenario {
	t.Helper()
	s := newScenario(t)
	modules, err := os.ReadFile("/proc/modules")
	s.check(err)
	if loaded := netfilterModule.FindAll(modules, -1); loaded != nil {
		t.Fatalf("the kernel has already loaded %s", loaded)
	}
	return s
}

// OnModuleRequest has the kernel run a shell script in place of modprobe,
// with the module's name or alias in $3, until the end of the scenario.
func (s *Scenario) OnModuleRequest(script string) {
	s.t.Helper()
	const path = workDir + "/modprobe"
	s.check(os.WriteFile(path, []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	s.SetSysctl(s.Outside, "kernel.modprobe", path)
}

// openIPVS connects the rig to each node's IPVS, which loads ip_vs and nf_conntrack.
func (w *World) openIPVS() error {
	if w.Node1.ipvs != nil {
		return nil
	}
	var errs []error
	for _, node := range w.nodes() {
		errs = append(errs, node.Do(func() (err error) { node.ipvs, err = ipvs.New(""); return err }))
	}
	return errors.Join(append(errs, setMachineSysctls())...)
}
