package node

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/halfclose"
)

// Requirement is one thing that the proxy needs of the kernel. It is tested by trying the feature and not by the
// kernel's version, since vendors port features to older kernels.
type Requirement struct {
	Name string
	// Met is the text to show when Check passes.
	Met string
	// Check changes nothing, although the kernel may load a module. Its error names the fix.
	Check func() error
}

// Requirements lists what the proxy needs besides IPVS itself, which Open has found.
func (k *Kernel) Requirements() []Requirement {
	scheduler := k.Config.Scheduler
	return []Requirement{
		{"scheduler", scheduler, func() error {
			return withFix(k.IPVS.CheckScheduler(scheduler),
				fmt.Sprintf(`run "modprobe ip_vs_%s" on this node or choose another ipvs.scheduler`, scheduler))
		}},
		{"dummy device", "available", func() error { return withFix(k.Device.Check(), `run "modprobe dummy numdummies=0" on this node`) }},
		{"ipset", "protocol 7, and all five types", k.checkSets},
		{"nftables", "with NAT and the ipset match", k.checkRules},
		{"sysctls", "correct, or the proxy can set them", k.Settings.Sysctls.Check},
	}
}

// Extras lists the optional features. The proxy runs without any of them, and each error says what is then lost.
func (k *Kernel) Extras() []Requirement {
	without := func(err error, loss string) error {
		if err != nil {
			return fmt.Errorf("%w; %s", err, loss)
		}
		return nil
	}
	return []Requirement{
		{"IPv6", "available", func() error { return without(k.CheckIPv6(), "only IPv4 will be proxied") }},
		{"SCTP", "available", func() error {
			err := ipvs.CheckSCTP()
			if errors.Is(err, ipvs.ErrNoSCTP) {
				return without(err, "the SCTP ports of Services refuse every client on this node")
			}
			return err
		}},
		{"conntrack", "reachable", func() error { return without(k.Flows.Check(), "stale UDP flows will stay until they time out") }},
		{"raw socket", "available", func() error {
			return without(halfclose.Check(), "a half-closed connection will be lost after 60 s of silence")
		}},
		{"outlier rules", "available", func() error {
			return without(k.outlierTraffic().Check(), "outlier detection will eject nothing")
		}},
		{"counters", "available", func() error { return without(k.Rules.CheckCounting(), "rejected packets will not be counted") }},
		{"share rules", "available", func() error {
			return without(k.Rules.CheckDraws(), "percentages in the weights annotation will be only approximate")
		}},
		{"sockets", "can be listed", func() error {
			return without(host.CheckListeners(), "a Service could take over the port of a program on this node, and any user's program could pretend to be kube-proxy")
		}},
	}
}

// Check returns the error of the first requirement that is not met. The requirements are checked in parallel,
// because on a node that has just booted each check waits for modules to load.
func (k *Kernel) Check() error {
	requirements := k.Requirements()
	errs := make([]error, len(requirements))
	var group sync.WaitGroup
	for i, requirement := range requirements {
		group.Go(func() { errs[i] = requirement.Check() })
	}
	// These two calls only load modules that the first sync would otherwise wait for.
	group.Go(func() { _ = host.CheckListeners() })
	group.Go(func() { _, _ = k.IPVS.Timeouts() })
	group.Wait()
	return cmp.Or(errs...)
}

func (k *Kernel) checkRules() error {
	k.Rules.LoadModules(host.IPv6Enabled())
	return withFix(k.Rules.Check(), "install or load that module on this node")
}

func (k *Kernel) checkSets() error {
	if err := k.Sets.CheckProtocol(); errors.Is(err, errors.ErrUnsupported) {
		return withFix(err, "update this node's kernel")
	} else if err != nil {
		return withFix(err, `run "modprobe ip_set" on this node`)
	}
	for _, set := range []struct {
		typ    ipset.Type
		module string
	}{
		{ipset.HashIP, "ip_set_hash_ip"},
		{ipset.HashIPPort, "ip_set_hash_ipport"},
		{ipset.HashIPPortIP, "ip_set_hash_ipportip"},
		{ipset.HashIPPortNet, "ip_set_hash_ipportnet"},
		{ipset.BitmapPort, "ip_set_bitmap_port"},
	} {
		if err := k.Sets.CheckType(set.typ); err != nil {
			return withFix(err, fmt.Sprintf(`run "modprobe %s" on this node`, set.module))
		}
	}
	return nil
}
