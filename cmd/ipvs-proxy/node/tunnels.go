package node

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
)

// tunnels gathers the parts of the kernel that direct server return uses.
type tunnels struct{ *Kernel }

// withForwarding returns kernel with the parts added that direct server return uses.
func (k *Kernel) withForwarding(kernel proxier.Kernel) proxier.Kernel {
	kernel.Tunnels = tunnels{k}
	return kernel
}

// CheckTunnel tells why this node cannot do direct server return in one IP family. It may load the tunnel's driver.
func (k *Kernel) CheckTunnel(ipv6 bool) error { return tunnels{k}.Check(ipv6) }

// ForeseeTunnel is like CheckTunnel, but only looks for the modules of the tunnel's driver, and does not load them.
func (k *Kernel) ForeseeTunnel(ipv6 bool) error {
	t := tunnels{k}
	err := t.checkWithoutDriver(ipv6)
	for _, module := range t.device(ipv6).Modules() {
		if host.LacksModule(module) {
			return fmt.Errorf("the kernel lacks the module %s", module)
		}
	}
	return err
}

func (t tunnels) device(ipv6 bool) ipvs.TunnelDevice {
	return ipvs.TunnelDevice{IPv6: ipv6, GUE: t.Config.DirectForwarding == config.DirectGUE}
}

func (t tunnels) Ensure(ipv6 bool) error                     { return t.device(ipv6).Ensure() }
func (t tunnels) Intact(ipv6 bool) (bool, error)             { return t.device(ipv6).Intact() }
func (t tunnels) Delete(ipv6 bool) error                     { return t.device(ipv6).Delete() }
func (t tunnels) Use(ipv6 bool) (netfilter.TunnelUse, error) { return t.Rules.TunnelUse(ipv6) }

func (t tunnels) Recreate(ops []ipvs.Op) error {
	return t.Settings.Sysctls.KeepingConnections(func() error { return t.IPVS.Recreate(ops) })
}

func (t tunnels) ApplyWithoutWalk(ops []ipvs.Op) (errs []error) {
	err := t.Settings.Sysctls.KeepingConnections(func() error {
		errs = t.IPVS.ApplyWithoutWalk(ops)
		return nil
	})
	if err != nil {
		return slices.Repeat([]error{err}, len(ops))
	}
	return errs
}

func (t tunnels) Check(ipv6 bool) error {
	if err := t.checkWithoutDriver(ipv6); err != nil {
		return err
	}
	return t.device(ipv6).Check()
}

// checkWithoutDriver leaves out the tunnel's own modules, whose loading makes a device appear.
func (t tunnels) checkWithoutDriver(ipv6 bool) error {
	if !t.Config.WatchNodes && t.Config.Manifests == "" {
		return errors.New("under --watch-nodes=false, the Nodes that may send by tunnel are not known")
	}
	// First, since an unprivileged container must ask for no module.
	if err := t.Settings.Sysctls.CheckKeepingConnections(); err != nil {
		return err
	}
	return t.Rules.CheckTunnel(ipv6)
}

// deleteForwardingDevices does not go by the configuration, which may not be the proxy's.
func deleteForwardingDevices() error {
	return errors.Join(ipvs.TunnelDevice{GUE: true}.Delete(), ipvs.TunnelDevice{IPv6: true, GUE: true}.Delete())
}

// restoreNAT has the real servers of our virtual servers translate. kube-proxy would leave them as they are.
func (k *Kernel) restoreNAT() error {
	_, keys, err := k.ourVirtualServers()
	for _, key := range keys {
		reals, readErr := k.IPVS.RealServers(key)
		var ops []ipvs.Op
		for _, r := range reals {
			if r.Forwarding == ipvs.Tunnel {
				ops = append(ops, ipvs.Op{Verb: ipvs.UpdateReal, Key: key, Real: r.Addr, Weight: r.Weight})
			}
		}
		if err = cmp.Or(err, readErr); len(ops) > 0 {
			err = cmp.Or(err, cmp.Or(k.IPVS.Apply(ops)...))
		}
	}
	return err
}

// loadForwardingModules does so only if the operator has named a tunnel: its driver adds a device to every network namespace.
func loadForwardingModules(k *Kernel, log *zap.Logger) {
	if !k.Config.DirectForwardingGiven || k.Config.DirectForwarding == config.DirectOff {
		return
	}
	err := k.CheckTunnel(false)
	if k.CheckIPv6() == nil {
		err = errors.Join(err, k.CheckTunnel(true))
	}
	if err != nil {
		log.Warn("The proxy will run without a feature", zap.String("feature", "direct return"), zap.Error(err))
	}
}
