package netfilter

import (
	"cmp"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// Besides their Config, the rules depend on facts that the client reads by itself: the devices that lead off the node (uplinks.go),
// the node's routing rules, other programs' DNAT rules, and iptables' policies (firewall.go).
// A change of such a fact makes the rules Outdated, not Damaged.

// otherNAT describes other programs' DNAT rules that would translate a Service's traffic.
type otherNAT struct {
	hostPorts hostfirewall.HostPorts
	kubeProxy bool // kube-proxy's iptables or nftables mode has rules
}

func (c *Client) readOtherNAT(may hostfirewall.Access) (otherNAT, error) {
	states, _ := hostfirewall.InspectLegacy() // a legacy table that cannot be read counts as empty
	hostPorts, hostPortsErr := hostfirewall.ExemptHostPorts(c.kernel, states, may)
	kubeProxy, kubeProxyErr := c.kubeProxyTranslates(states)
	return otherNAT{hostPorts: hostPorts, kubeProxy: kubeProxy}, cmp.Or(hostPortsErr, kubeProxyErr)
}

// KubeProxyTranslates reports whether kube-proxy has rules that forward Service traffic without IPVS, in either backend.
func (c *Client) KubeProxyTranslates() (bool, error) {
	states, _ := hostfirewall.InspectLegacy() // a legacy table that cannot be read counts as empty
	return c.kubeProxyTranslates(states)
}

func (c *Client) kubeProxyTranslates(states []hostfirewall.LegacyState) (bool, error) {
	modes, err := c.Leftovers()
	modes |= kubeproxy.LegacyModes(states...)
	return modes&(kubeproxy.IPTablesMode|kubeproxy.NFTablesMode) != 0, err
}

// nodeChanged reports whether the uplinks, the devices that a routing rule keeps from IPVS, or the other DNAT rules differ from
// what an Install saw. With WriteExemptions, it first writes any missing exemption: our rule that keeps a hostPort rule from Services.
func (c *Client) nodeChanged(last *installation, may hostfirewall.Access) (bool, error) {
	now, err := c.readOtherNAT(may)
	if err != nil {
		return false, err
	}
	for _, installed := range last.families {
		r := installed.ruleset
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
	changed, err := c.nodeChanged(last, hostfirewall.WriteExemptions)
	if err != nil || !changed {
		return err
	}
	return c.install(last.families[0].ruleset.config)
}
