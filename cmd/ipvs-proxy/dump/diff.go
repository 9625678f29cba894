package dump

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
)

// difference is something that the proxy's first sync would write.
type difference struct {
	fault   fault
	service string // empty if it is no Service's
	what    string
}

type fault string

const (
	missing fault = "missing"
	surplus fault = "surplus"
	wrong   fault = "wrong"
)

var faultStyles = map[fault]style{missing: red, surplus: red, wrong: yellow}

// differences collects the differences that a filter admits.
type differences struct {
	filter filter
	list   []difference
}

func (d *differences) add(f fault, o object, what string) {
	if !d.filter.admits(o) {
		return
	}
	found := difference{fault: f, what: what}
	if o.owner != nil {
		found.service = o.owner.Name.String()
	}
	d.list = append(d.list, found)
}

// addForNode adds a difference that concerns every Service, and so is shown whatever the filter.
func (d *differences) addForNode(f fault, what string) {
	d.list = append(d.list, difference{fault: f, what: what})
}

func (c *command) showDiff(ctx context.Context, out io.Writer) error {
	n, err := c.readNames()
	if err != nil {
		return err
	}
	options, err := c.proxierOptions()
	if err != nil {
		return err
	}
	writes, err := c.kernel.DryRun(ctx, options)
	if err != nil {
		return err
	}
	d := &differences{filter: c.filter}
	d.addShared(n, writes)
	d.addDevices(writes)
	if err := errors.Join(d.addServers(c.kernel, n, writes.IPVS), d.addRulesAndSysctls(c.kernel, writes.Rules)); err != nil {
		return err
	}
	switch {
	case len(d.list) == 0 && len(n.selected) == 0 && c.filter.hasTarget():
		return fmt.Errorf("%w among the Services", ErrNoMatch)
	case len(d.list) == 0:
		writeLine(out, "The kernel is in step with the cluster.")
		return nil
	}

	slices.SortFunc(d.list, func(a, b difference) int {
		return cmp.Or(cmp.Compare(a.service, b.service), cmp.Compare(a.what, b.what))
	})
	var g grid
	g.add(bold, "KERNEL", "SERVICE", "OBJECT")
	for _, found := range d.list {
		g.add(faultStyles[found.fault], string(found.fault), orDash(found.service), found.what)
	}
	g.write(out, c.screen.colour)
	if c.noProxyView != nil {
		writeLine(out, "The running proxy did not say which endpoints it has ejected, so ejected endpoints show as differences: "+c.noProxyView.Error())
	}
	return ErrDiffers
}

// addServers adds a difference for each write to IPVS. For an update it reads the kernel's present value, to show
// both values.
func (d *differences) addServers(k Kernel, n *names, ops []ipvs.Op) error {
	settings := map[ipvs.Key]ipvs.Settings{}
	if slices.ContainsFunc(ops, func(op ipvs.Op) bool { return op.Verb == ipvs.UpdateVirtual }) {
		found, err := k.VirtualServers()
		if err != nil {
			return err
		}
		for _, virtual := range found {
			settings[virtual.Key] = virtual.Settings
		}
	}
	var reals []ipvs.RealServer
	var realsOf ipvs.Key
	for _, op := range ops {
		o := n.ofKey(op.Key)
		virtual := "virtual server " + n.virtualServerName(op.Key)
		switch op.Verb {
		case ipvs.CreateVirtual:
			d.add(missing, o, virtual)
		case ipvs.UpdateVirtual:
			d.add(wrong, o, fmt.Sprintf("%s has %s in place of %s", virtual, explain.Settings(settings[op.Key]), explain.Settings(op.Settings)))
		case ipvs.DeleteVirtual:
			d.add(surplus, o, virtual)
		case ipvs.CreateReal:
			d.add(missing, o, n.realServer(op))
		case ipvs.UpdateReal, ipvs.DeleteReal:
			if op.Key != realsOf {
				var err error
				if reals, err = k.RealServers(op.Key); err != nil {
					return err
				}
				realsOf = op.Key
			}
			if i := slices.IndexFunc(reals, func(r ipvs.RealServer) bool { return r.Addr == op.Real }); i >= 0 {
				d.addReal(n, op, reals[i])
			}
		}
	}
	return nil
}

func (d *differences) addReal(n *names, op ipvs.Op, have ipvs.RealServer) {
	o := n.ofKey(op.Key)
	name := n.realServer(op)
	switch {
	case op.Verb == ipvs.DeleteReal && have.Weight == 0: // the end of a drain
	case op.Verb == ipvs.DeleteReal:
		d.add(surplus, o, name)
	case have.Weight != op.Weight:
		d.add(wrong, o, fmt.Sprintf("%s has weight %d in place of %d", name, have.Weight, op.Weight))
	case have.Limited() || have.Forwarding != op.Forwarding || have.Encapsulation != op.Encapsulation:
		d.add(wrong, o, name+" has a connection threshold or the wrong forwarding method")
	}
}

func (n *names) realServer(op ipvs.Op) string {
	name := explain.RealServer(op.Real)
	if pod := n.winners[op.Key].endpointAt(op.Real).Pod; pod != "" {
		name += " (" + pod + ")"
	}
	return fmt.Sprintf("real server %s of %s", name, n.virtualServerName(op.Key))
}

// addShared adds the addresses, set entries and nftables elements.
func (d *differences) addShared(n *names, writes *proxier.Writes) {
	eachChange(writes.Addresses, func(f fault, addr netip.Addr) {
		d.add(f, n.ofAddr(addr), fmt.Sprintf("address %s on %s", addr, ipvs.DeviceName))
	})
	eachChange(writes.Entries, func(f fault, e kubeproxy.SetEntry) {
		d.add(f, n.ofEntry(e.Set.Set(), e.Entry), fmt.Sprintf("ipset entry %s %s", e.Set.Set().Name, e.Entry))
	})
	eachChange(writes.Routes, func(f fault, route ipvs.SourceRoute) { d.add(f, n.ofAddr(route.Addr), "route "+route.String()) })
	eachChange(writes.Elements, func(f fault, e netfilter.Element) { d.add(f, n.ofKey(e.Key), "nftables element "+e.String()) })
}

// eachChange visits the objects that a sync would add, which are missing, and those that it would remove, which are surplus.
func eachChange[K any](changes proxier.Changes[K], visit func(fault, K)) {
	for _, key := range changes.Added {
		visit(missing, key)
	}
	for _, key := range changes.Removed {
		visit(surplus, key)
	}
}

// addRulesAndSysctls adds the differences in our nftables rules, kube-proxy's leftover rules, and the wrong
// sysctls.
func (d *differences) addRulesAndSysctls(k Kernel, want netfilter.Config) error {
	chains, chainsErr := k.CompareRules(want)
	for f, texts := range map[fault][]string{missing: chains.Missing, surplus: chains.Surplus, wrong: chains.Wrong} {
		for _, text := range texts {
			d.addForNode(f, "nftables "+text)
		}
	}
	modes, modesErr := k.Leftovers()
	if modes != 0 {
		d.addForNode(surplus, fmt.Sprintf("the rules of kube-proxy's %s mode", modes))
	}
	sysctls, sysctlsErr := k.WrongSysctls()
	for _, assignment := range sysctls {
		d.addForNode(missing, "sysctl "+assignment)
	}
	return errors.Join(chainsErr, modesErr, sysctlsErr)
}
