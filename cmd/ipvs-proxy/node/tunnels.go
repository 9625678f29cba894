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

// checkWithoutDriver checks all that direct server return needs except the tunnel's driver. Loading the driver
// adds a device to every network namespace (ip_tunnel_init_net in net/ipv4/ip_tunnel.c).
func (t tunnels) checkWithoutDriver(ipv6 bool) error {
	if !t.Config.WatchNodes && t.Config.Manifests == "" {
		return errors.New("under --watch-nodes=false, the Nodes that may send by tunnel are not known")
	}
	// Check the sysctl before the rules: the check of the rules can load modules, which an unprivileged container must
	// not cause.
	if err := t.Settings.Sysctls.CheckKeepingConnections(); err != nil {
		return err
	}
	return t.Rules.CheckTunnel(ipv6)
}

// deleteForwardingDevices deletes the tunnel devices of both IP families. It ignores the configuration, which may
// differ from the configuration that the proxy ran with.
func deleteForwardingDevices() error {
	return errors.Join(ipvs.TunnelDevice{GUE: true}.Delete(), ipvs.TunnelDevice{IPv6: true, GUE: true}.Delete())
}

// restoreNAT switches every tunnelled real server of our virtual servers back to NAT. kube-proxy would leave such
// a real server tunnelled.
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

// loadForwardingModules loads the modules of direct server return, but only if the operator has named a tunnel
// with --direct-forwarding. The tunnel's driver adds a device to every network namespace.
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
