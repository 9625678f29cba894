package direct

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
)

// Host implements Kernel on this node. It also checks whether the node can do direct server return.
type Host struct {
	Config  *config.Config
	Rules   *netfilter.Client
	Sysctls *host.Sysctls
}

func (h Host) device(ipv6 bool) Device {
	return Device{IPv6: ipv6, GUE: h.Config.DirectForwarding == config.DirectGUE}
}

// Device implements Kernel.
func (h Host) Device(ipv6 bool) feature.Device { return h.device(ipv6) }

// Use implements Kernel.
func (h Host) Use(ipv6 bool) (TunnelUse, error) {
	return readUse(h.Rules.Kernel(), nft.FamilyFor(ipv6))
}

// Check says why this node cannot do direct server return in one IP family.
// It may load the tunnel's driver, which adds a device to every network namespace.
func (h Host) Check(ipv6 bool) error {
	if err := h.checkWithoutDriver(ipv6); err != nil {
		return err
	}
	return h.device(ipv6).Check()
}

// CheckWithoutLoading is like Check, but only looks for the modules of the tunnel's driver on the disk.
func (h Host) CheckWithoutLoading(ipv6 bool) error {
	err := h.checkWithoutDriver(ipv6)
	for _, module := range h.device(ipv6).Modules() {
		if host.LacksModule(module) {
			return fmt.Errorf("the kernel lacks the module %s", module)
		}
	}
	return err
}

func (h Host) checkWithoutDriver(ipv6 bool) error {
	if !h.Config.WatchNodes && h.Config.Manifests == "" {
		return errors.New("with --watch-nodes=false, the proxy does not know which Nodes may send through the tunnel")
	}
	// The sysctl is checked first, so that an unprivileged container fails before it has the kernel load a module.
	if err := h.Sysctls.CheckKeepingConnections(); err != nil {
		return err
	}
	return checkRules(h.Rules, nft.FamilyFor(ipv6))
}

// RestoreNAT switches the tunnelling real servers of the given virtual servers to NAT. It is for the command `hand-back`,
// which returns the node to kube-proxy. kube-proxy would leave them tunnelling. RestoreNAT tries every key, and returns the
// first error.
func RestoreNAT(table *ipvs.Client, keys []ipvs.Key) (err error) {
	for _, key := range keys {
		reals, readErr := table.RealServers(key)
		var ops []ipvs.Op
		for _, r := range reals {
			if r.Forwarding == ipvs.Tunnel {
				ops = append(ops, ipvs.Op{Verb: ipvs.UpdateReal, Key: key, Real: r.Addr, Weight: r.Weight})
			}
		}
		err = cmp.Or(err, readErr)
		if len(ops) > 0 {
			err = cmp.Or(err, cmp.Or(table.Apply(ops)...))
		}
	}
	return err
}
