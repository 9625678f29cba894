package proxier

import (
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// prerequisites are what must be in the kernel before any Service: the device, the
// ipsets and the rules. The zero value has them all still to do.
type prerequisites struct {
	device bool
	rules  *netfilter.Config // as installed; nil if they are not known to be there
	failed retries[metrics.Part]
}

func (q *prerequisites) ready() bool { return q.device && q.rules != nil }

// keepPrerequisites writes those that are missing or out of date.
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

// ensureRules includes the ipsets, without which there can be no rules.
func (o *sharedObjects) ensureRules(want netfilter.Config) error {
	if o.rules != nil && o.rules.Equal(want) {
		return nil
	}
	o.rules = nil
	err := o.installRules(want)
	if err == nil {
		o.rules = &want
		o.requeue(time.Now().Add(longestRetryWait)) // their writes may have failed for want of this
	}
	return err
}

func (o *sharedObjects) installRules(config netfilter.Config) error {
	for _, table := range o.sets.all {
		if err := o.kernel.Sets.Ensure(table.id.Set()); err != nil {
			return err
		}
	}
	if err := o.kernel.Rules.Install(config); err != nil {
		return err
	}
	// Whatever took the rules may have taken the elements.
	listed, err := o.elements.adopt()
	if err == nil && listed == 0 {
		o.rulesWereGone = true
	}
	return err
}
