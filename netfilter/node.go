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
	found, hostPortsErr := c.exemptHostPorts(may)
	kubeProxy, kubeProxyErr := c.KubeProxyTranslates()
	found.kubeProxy = kubeProxy
	return found, cmp.Or(hostPortsErr, kubeProxyErr)
}

// KubeProxyTranslates reports whether kube-proxy has rules that forward Service traffic without IPVS, in either backend.
func (c *Client) KubeProxyTranslates() (bool, error) {
	modes, err := c.Leftovers()
	states, _ := xtables.Inspect() // legacy tables that cannot be read cannot be helped either
	modes |= kubeproxy.LegacyModes(states...)
	return modes&(kubeproxy.IPTablesMode|kubeproxy.NFTablesMode) != 0, err
}

// followNode installs the rules again if any of the three has changed. The caller holds c.mu.
func (c *Client) followNode() error {
	if c.installed == nil {
		return nil
	}
	now, err := c.readOtherNAT(writeExemptions)
	if err != nil {
		return err
	}
	for f := range c.installed {
		r := c.rulesets[f]
		changed, err := r.uplinksChanged()
		if err != nil {
			return err
		}
		rerouted, err := r.routedDevicesChanged()
		if err != nil {
			return err
		}
		if changed || rerouted || r.otherNAT != now {
			return c.install(r.config)
		}
	}
	return nil
}
