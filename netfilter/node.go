package netfilter

import (
	"cmp"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

// Besides their Config, the rules depend on three things that the client finds out by itself:
// the node's uplinks, its routing rules, and the other DNAT rules. A change of those is no damage.

// otherNAT describes the DNAT rules of others that would take a Service's traffic.
type otherNAT struct {
	hostPorts  bool // some match every local address
	unexempted bool // one of those has no exemption, since its table cannot be written
	kubeProxy  bool // kube-proxy's iptables or nftables mode has rules
}

// access says whether readOtherNAT writes the exemptions that are missing.
type access bool

const (
	lookOnly        access = false
	writeExemptions access = true
)

func (c *Client) readOtherNAT(may access) (otherNAT, error) {
	legacy, _ := xtables.Inspect() // legacy tables that cannot be read cannot be helped either
	found, hostPortsErr := c.exemptHostPorts(legacy, may)
	kubeProxy, kubeProxyErr := c.kubeProxyTranslates(legacy)
	found.kubeProxy = kubeProxy
	return found, cmp.Or(hostPortsErr, kubeProxyErr)
}

// KubeProxyTranslates reports whether kube-proxy has rules that forward Service traffic without IPVS, in either backend.
func (c *Client) KubeProxyTranslates() (bool, error) {
	legacy, _ := xtables.Inspect() // legacy tables that cannot be read cannot be helped either
	return c.kubeProxyTranslates(legacy)
}

func (c *Client) kubeProxyTranslates(legacy []xtables.State) (bool, error) {
	modes, err := c.Leftovers()
	modes |= kubeproxy.LegacyModes(legacy...)
	return modes&(kubeproxy.IPTablesMode|kubeproxy.NFTablesMode) != 0, err
}

// nodeChanged reports whether the uplinks, the routed devices or the other DNAT rules differ from those that an Install saw.
func (c *Client) nodeChanged(last *installation, may access) (bool, error) {
	now, err := c.readOtherNAT(may)
	if err != nil {
		return false, err
	}
	for _, installed := range last.families {
		r := installed.rules
		uplinksChanged, uplinksErr := r.uplinksChanged()
		rerouted, routingErr := r.routedDevicesChanged()
		if err := cmp.Or(uplinksErr, routingErr); err != nil {
			return false, err
		}
		if uplinksChanged || rerouted || r.otherNAT != now {
			return true, nil
		}
	}
	return false, nil
}

// reinstallIfNodeChanged writes missing hostPort exemptions, and installs the rules again if nodeChanged says so. The caller holds c.mu.
func (c *Client) reinstallIfNodeChanged() error {
	last := c.installed.Load()
	if last == nil || last.failed {
		return nil
	}
	changed, err := c.nodeChanged(last, writeExemptions)
	if err != nil || !changed {
		return err
	}
	return c.install(last.families[0].rules.config)
}
