package proxier

import (
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// prerequisites tracks what must be in the kernel before any Service works: the device
// kube-ipvs0, the ipsets and the rules. In the zero value, all are still to be written.
type prerequisites struct {
	// device is set while kube-ipvs0 is known to exist.
	device bool
	// rules is the configuration that was installed. It is nil while the rules are not known to be there.
	rules  *netfilter.Config
	failed retries[metrics.Part]
}

func (q *prerequisites) ready() bool { return q.device && q.rules != nil }

// rulesConfig returns the configuration that the rules should have now.
func (p *Proxier) rulesConfig() netfilter.Config {
	node := p.services.node
	return netfilter.Config{
		IPv6:               p.shared.ipv6,
		MasqueradeBit:      p.config.MasqueradeBit,
		MasqueradeAll:      p.config.MasqueradeAll,
		Pods:               netfilter.Pods(node.Pods()),
		AcceptOutside:      p.config.InputAcceptOutside,
		Addrs:              node.Local,
		NodePortAddrs:      node.NodePortAddrs,
		HealthzPort:        p.config.HealthzAddress.Port(),
		LocalhostNodePorts: p.config.LocalhostNodePorts,
		Extensions:         p.features.rules(),
	}
}

// keepPrerequisites writes the prerequisites that are missing or out of date.
func (o *sharedObjects) keepPrerequisites(r *round, rules netfilter.Config) {
	note := func(part metrics.Part, err error) {
		if err == nil {
			o.failed.remove(part)
			return
		}
		o.failed.add(part, err)
		r.fail(part, nil, o.failed.backoffs[part])
	}
	note(metrics.Addresses, o.ensureDevice())
	note(metrics.Rules, o.ensureRules(rules))
}

func (o *sharedObjects) ensureDevice() (err error) {
	if !o.device {
		err = o.kernel.Device.Ensure()
		o.device = err == nil
	}
	return err
}

// ensureRules installs the rules, unless the kernel is known to have them as wanted.
func (o *sharedObjects) ensureRules(want netfilter.Config) error {
	if o.rules != nil && o.rules.Equal(want) {
		return nil
	}
	o.rules = nil
	if err := o.installRules(want); err != nil {
		return err
	}
	o.rules = new(want)
	// Writes of shared objects may have failed only because the ipsets or our nftables table were missing. Queue them all again now.
	o.requeue(time.Now().Add(longestRetryWait))
	return nil
}

// installRules first creates the ipsets, to which the rules refer.
func (o *sharedObjects) installRules(config netfilter.Config) error {
	for _, t := range o.sets.all {
		if err := o.kernel.Sets.Ensure(t.id.Set()); err != nil {
			return err
		}
	}
	if err := o.kernel.Rules.Install(config); err != nil {
		return err
	}
	// Whoever has deleted the rules may have deleted the elements too, so read those again.
	listed, err := o.elements.adopt()
	if err == nil && listed == 0 {
		o.rulesWereGone = true
	}
	return err
}
