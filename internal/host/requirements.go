package host

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
)

// Requirement is one thing that the proxy cannot run without.
type Requirement struct {
	Name string
	// Met says what is so when Check passes.
	Met string
	// Check changes nothing, although the kernel may load a module. Its error names the fix.
	Check func() error
}

// Requirements lists what the proxy needs besides IPVS itself, which Open has found.
func (h *Host) Requirements() []Requirement {
	scheduler := h.config.Scheduler
	return []Requirement{
		{"scheduler", scheduler, func() error {
			return withFix(h.IPVS.CheckScheduler(scheduler),
				fmt.Sprintf(`run "modprobe ip_vs_%s" on this node or choose another ipvs.scheduler`, scheduler))
		}},
		{"dummy device", "available", func() error { return withFix(h.Device.Check(), `run "modprobe dummy numdummies=0" on this node`) }},
		{"ipset", "all five types", h.checkSetTypes},
		{"nftables", "with NAT and the ipset match", func() error { return withFix(h.Rules.Check(), "load what is missing with modprobe on this node") }},
		{"sysctls", "right or writable", h.Settings.Sysctls.Check},
	}
}

// Check returns the first requirement that is not met. They are checked side by
// side, because on a node that has just booted each waits for modules to load.
func (h *Host) Check() error {
	requirements := h.Requirements()
	errs := make([]error, len(requirements))
	var group sync.WaitGroup
	for i, requirement := range requirements {
		group.Go(func() { errs[i] = requirement.Check() })
	}
	group.Wait()
	return cmp.Or(errs...)
}

func (h *Host) checkSetTypes() error {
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
		if err := h.Sets.CheckType(set.typ); err != nil {
			return withFix(err, fmt.Sprintf(`run "modprobe %s" on this node`, set.module))
		}
	}
	return nil
}
