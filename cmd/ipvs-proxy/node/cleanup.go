package node

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// RemoveAll removes the objects that ipvs-proxy or kube-proxy's IPVS mode has made in the kernel. Of the sysctls, it
// restores only ip_local_reserved_ports. A kernel that lacks IPVS, ipsets or nftables is no error.
//
// The ipsets and kube-ipvs0 show which virtual servers are ours, so they are removed after the virtual servers. A
// run that fails half-way can therefore be repeated.
func RemoveAll(cfg *config.Config) error {
	k := newKernel(cfg, nil)
	defer k.Close()
	client, err := ipvs.Open()
	if err == nil {
		k.IPVS = client
		err = errors.Join(k.removeVirtualServers(), k.restoreTimeout())
	}
	if err != nil && !errors.Is(err, ipvs.ErrUnavailable) {
		return withFix(err, "try again")
	}
	return withFix(errors.Join(k.Device.Delete(), k.cleanUpFeatures(), k.removeRules(), hostfirewall.RemoveLegacyAccepts(), k.removeSets(), k.releasePorts()), "fix that, and try again")
}

// RemoveOwn removes what only ipvs-proxy makes. It keeps what kube-proxy's IPVS mode uses too: the virtual
// servers, the ipsets and kube-ipvs0.
func (k *Kernel) RemoveOwn() error {
	return errors.Join(k.restoreNAT(), k.cleanUpFeatures(), k.Rules.Uninstall(), hostfirewall.RemoveLegacyAccepts(), k.Device.ClearSourceRoutes(), k.restoreTimeout(), k.releasePorts())
}

// releasePorts takes our ports out of ip_local_reserved_ports. A read-only /proc/sys is no error: the reservation harms no
// traffic, and ends with the next boot.
func (k *Kernel) releasePorts() error {
	if err := k.Ports.Release(); !errors.Is(err, unix.EROFS) {
		return err
	}
	return nil
}

// unlessAbsent returns nil for the errors that mean that the kernel lacks a whole netlink subsystem, and otherwise
// err. EINVAL is the answer of nfnetlink_rcv_msg (net/netfilter/nfnetlink.c) for an unknown subsystem.
func unlessAbsent(err error) error {
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

func (k *Kernel) restoreTimeout() error {
	have, err := k.IPVS.Timeouts()
	if err != nil || have.TCP != raisedTCPTimeout || k.Config.TCPTimeout != 0 {
		return err
	}
	return k.IPVS.SetTimeouts(ipvs.Timeouts{TCP: stockTCPTimeout})
}

func (k *Kernel) removeRules() error {
	modes, err := k.Rules.Leftovers()
	if err != nil {
		return unlessAbsent(err)
	}
	states, _ := hostfirewall.InspectLegacy() // RemoveLeftovers reports a legacy table that cannot be read
	modes |= kubeproxy.LegacyModes(states...)
	// Remove the leftovers of kube-proxy's IPVS mode only. A kube-proxy in another mode may run by now, and some of
	// its chains have the same names.
	return errors.Join(k.Rules.Uninstall(), k.Rules.RemoveLeftovers(modes&kubeproxy.IPTablesMode|kubeproxy.NFTablesMode))
}

func (k *Kernel) removeSets() error {
	var held []string
	err := ipset.OnceReleased(func() (inUse error) {
		held = nil
		for _, id := range kubeproxy.Sets(true) {
			switch err := unlessAbsent(k.Sets.Destroy(id.Set().Name)); {
			case errors.Is(err, ipset.ErrInUse):
				held = append(held, id.Set().Name)
				inUse = err
			case err != nil:
				return err
			}
		}
		return inUse
	})
	if !errors.Is(err, ipset.ErrInUse) {
		return err
	}
	return fmt.Errorf("legacy iptables rules or another program's rules still use the ipsets %s",
		strings.Join(slices.Concat([]string{strings.Join(held, ", ")}, LegacyAdvice()), "; "))
}

func (k *Kernel) removeVirtualServers() error {
	_, keys, err := k.ourVirtualServers()
	if err != nil {
		return err
	}
	var ops []ipvs.Op
	for _, key := range keys {
		ops = append(ops, ipvs.Op{Verb: ipvs.DeleteVirtual, Key: key})
	}
	return errors.Join(k.IPVS.Apply(ops)...)
}

// ourVirtualServers returns the keys of the virtual servers that belong to Services, and the evidence that shows
// it.
func (k *Kernel) ourVirtualServers() (ours evidence, keys []ipvs.Key, err error) {
	if ours, err = k.readEvidence(); err != nil {
		return ours, nil, err
	}
	servers, err := k.IPVS.VirtualServers()
	for _, server := range servers {
		if ours.covers(server.Key) || plan.IsPool(server.Key, server.Settings) {
			keys = append(keys, server.Key)
		}
	}
	return ours, keys, err
}

// entries lists an ipset's entries. A set of the wrong type, or a kernel without ipsets, gives an empty list.
func (k *Kernel) entries(id kubeproxy.SetID) ([]ipset.Entry, error) {
	entries, err := k.Sets.Entries(id.Set())
	if unlessAbsent(err) != nil && !errors.Is(err, ipset.ErrWrongType) {
		return nil, err
	}
	return entries, nil
}

// evidence is what shows that a virtual server is a Service's, and not keepalived's or kube-vip's.
type evidence struct {
	proxier.Ownership
	bound sets.Set[netip.Addr]
}

func (k *Kernel) readEvidence() (evidence, error) {
	entries := sets.New[kubeproxy.SetEntry]()
	for _, id := range kubeproxy.Sets(true) {
		found, err := k.entries(id)
		if err != nil {
			return evidence{}, err
		}
		for _, entry := range found {
			entries.Insert(kubeproxy.SetEntry{Set: id, Entry: entry})
		}
	}
	var e evidence
	e.Excluded = k.Config.ExcludeCIDRs
	e.HasEntry = entries.Has
	bound, err := k.Device.Addresses()
	if err != nil {
		return evidence{}, err
	}
	e.bound = sets.New(bound...)
	e.Networks, err = LocalNetworks()
	return e, err
}

func (e evidence) covers(key ipvs.Key) bool {
	if key.Fwmark != 0 {
		return false
	}
	entries := kubeproxy.EntriesDeclaring(key)
	if slices.ContainsFunc(entries, func(entry kubeproxy.SetEntry) bool { return entry.Entry.Addr.IsValid() && e.HasEntry(entry) }) {
		return true
	}
	// An entry with only a NodePort's number, or a bound address, matches only half of the key. That is enough only if the proxy
	// would not count the virtual server as another program's.
	addr := key.Addr.Addr()
	half := slices.ContainsFunc(entries, e.HasEntry) || e.bound.Has(addr) || e.HasEntry(kubeproxy.BoundEntry(addr))
	return half && !e.IsForeign(key)
}
