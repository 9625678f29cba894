package app

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
)

// tunnels gathers the parts of the kernel that direct server return uses.
type tunnels struct{ *kernel }

func (t tunnels) device(ipv6 bool) ipvs.TunnelDevice {
	return ipvs.TunnelDevice{IPv6: ipv6, GUE: t.config.DirectForwarding == config.DirectGUE}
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
	if !t.config.WatchNodes && t.config.Manifests == "" {
		return errors.New("under --watch-nodes=false, the Nodes that may send by tunnel are not known")
	}
	// First, since an unprivileged container must ask for no module.
	if err := t.Settings.Sysctls.CheckKeepingConnections(); err != nil {
		return err
	}
	return t.Rules.CheckTunnel(ipv6)
}

// deleteTunnels does not go by the configuration, which may not be the proxy's.
func deleteTunnels() error {
	return errors.Join(ipvs.TunnelDevice{GUE: true}.Delete(), ipvs.TunnelDevice{IPv6: true, GUE: true}.Delete())
}

// endTunnelling has the real servers of our virtual servers translate. kube-proxy would leave them as they are.
func (k *kernel) endTunnelling() error {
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

// directReturn tries the tunnel's driver only if a Service asks for it. The store is nil if the cluster could not be read.
func (r *report) directReturn(node *kernel, store *cluster.Store) {
	const subject = "direct return"
	if node.config.DirectForwarding == config.DirectOff {
		r.ok(subject, "forbidden")
		return
	}
	var services []*cluster.Service
	if store != nil {
		services = store.Services()
	}
	var fault error
	for _, ipv6 := range [...]bool{false, true} {
		inFamily := func(s *cluster.Service) bool { return s.HasFamily(ipv6) }
		switch t := (tunnels{node}); {
		case slices.ContainsFunc(services, func(s *cluster.Service) bool { return inFamily(s) && s.AsksForDirect() }):
			fault = cmp.Or(fault, t.Check(ipv6))
		case !ipv6 || slices.ContainsFunc(services, inFamily):
			modules := t.device(ipv6).Modules()
			if i := slices.IndexFunc(modules, host.LacksModule); i >= 0 {
				fault = cmp.Or(fault, fmt.Errorf("the kernel lacks the module %s", modules[i]))
			}
			fault = cmp.Or(fault, t.checkWithoutDriver(ipv6))
		}
	}
	if fault != nil {
		r.warn(subject, fault.Error()+"; a Service that asks for it gets ordinary forwarding here, and its pods on this node get no tunnelled packet")
	} else {
		r.ok(subject, "available, by "+string(node.config.DirectForwarding))
	}
}
