package hostfirewall

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// A hostPort rule, like a port that Docker publishes, matches every local address. A Service address is
// local, so such a rule would translate the Service's traffic on the same port. We put one rule ahead of it,
// the exemption, which returns for a Service's flow. hostPort rules usually have a chain of their own.
// The exemption then stands in that chain, and all other DNAT rules of the table still see the flow.
//
// The exemption names no ipset, so that a saved firewall can be loaded at boot.
// It matches ExemptionTag, which our nftables table puts in the connection's mark.

// neighbourFamilies are the families of the tables in which other programs' rules can see IP packets.
var neighbourFamilies = []nft.Family{nft.IPv4, nft.IPv6, nft.Inet}

// HostPorts describes the nat rules that match every local address.
type HostPorts struct {
	Exist      bool
	Unexempted bool // at least one of them has no exemption ahead of it
}

// Access says whether ExemptHostPorts may write.
type Access bool

// The kinds of access.
const (
	LookOnly        Access = false
	WriteExemptions Access = true
)

// ExemptHostPorts finds the hostPort rules in nftables and in states, which come from InspectLegacy.
// With WriteExemptions it also writes the exemptions that are missing. A write that fails is no error, and shows
// as Unexempted: the table may belong to another process, or the legacy backend's lock may be missing.
func ExemptHostPorts(kernel *nft.Client, states []LegacyState, may Access) (HostPorts, error) {
	found := legacyHostPorts(states)
	if found.Unexempted && may == WriteExemptions {
		found.Unexempted = editNAT(lacksExemption, withExemptions) != nil
	}
	for _, f := range neighbourFamilies {
		places, err := hostPortPlaces(kernel, f)
		if err != nil {
			return HostPorts{}, fmt.Errorf("look for hostPort rules in nftables: %w", err)
		}
		for _, place := range places {
			found.Exist = true
			if !exempt(kernel, f, place, may) {
				found.Unexempted = true
			}
		}
	}
	return found, nil
}

// hostPortPlace is where an exemption belongs.
type hostPortPlace struct {
	nft.ChainID
	// before is the handle of the rule that the exemption must precede, or 0 if the exemption must be the chain's first.
	before uint64
}

// hostPortPlaces returns where one family's exemptions belong. It searches the nat chains that can do a DNAT for rules that match
// every local address. If such a rule leads to another chain, the place is the start of that chain. Otherwise it is just ahead of the rule.
func hostPortPlaces(kernel *nft.Client, f nft.Family) ([]hostPortPlace, error) {
	chains, err := dnatChains(kernel, f)
	if err != nil {
		return nil, err
	}
	var places []hostPortPlace
	for _, chain := range chains {
		rules, err := kernel.Rules(f, chain.Table, chain.Name)
		if err != nil {
			return nil, err
		}
		for _, rule := range rules {
			place := hostPortPlace{ChainID: nft.ChainID{Table: chain.Table, Name: rule.Target}}
			if rule.Target == "" {
				place = hostPortPlace{ChainID: chain.ID(), before: rule.Handle}
			}
			if matchesLocalAddresses(rule) && !slices.Contains(places, place) {
				places = append(places, place)
			}
		}
	}
	return places, nil
}

// dnatChains returns other programs' nat chains in the prerouting and output hooks.
func dnatChains(kernel *nft.Client, f nft.Family) ([]nft.ListedChain, error) {
	chains, err := kernel.AllChains(f)
	return slices.DeleteFunc(chains, func(chain nft.ListedChain) bool {
		doesDNAT := chain.Hook.Number == *nftables.ChainHookPrerouting || chain.Hook.Number == *nftables.ChainHookOutput
		return chain.Hook.Type != nftables.ChainTypeNAT || !doesDNAT || chain.Table == ProxyTable
	}), err
}

// exempt reports whether one place has its exemption. With WriteExemptions, it first tries to write an exemption that is missing.
func exempt(kernel *nft.Client, f nft.Family, place hostPortPlace, may Access) bool {
	rules, err := kernel.Rules(f, place.Table, place.Name)
	if err != nil {
		return false
	}
	ahead := rules[:min(1, len(rules))]
	if place.before != 0 {
		ahead = rules[:max(0, slices.IndexFunc(rules, func(rule nft.ListedRule) bool { return rule.Handle == place.before }))]
	}
	if slices.ContainsFunc(ahead, isExemption) {
		return true
	}
	if may == LookOnly {
		return false
	}
	table := f.Table(place.Table)
	err = nft.Transact(func(conn *nftables.Conn) error {
		exemption := exemptionRule.forNFTables(f, place.ChainID)
		exemption.Position = place.before
		conn.InsertRule(exemption)
		return queueExemptionRemoval(conn, table, rules) // an exemption that stands too late
	})
	return err == nil
}

// isExemption recognises an exemption by its comment. iptables-restore moves that comment from the user data into a match.
func isExemption(r nft.ListedRule) bool {
	return bytes.Contains(r.UserData, []byte(ExemptionComment)) || bytes.Contains(r.Exprs, []byte(ExemptionComment))
}

func queueExemptionRemoval(conn *nftables.Conn, table *nftables.Table, rules []nft.ListedRule) error {
	for _, rule := range rules {
		if !isExemption(rule) {
			continue
		}
		if err := conn.DelRule(&nftables.Rule{Table: table, Chain: &nftables.Chain{Name: rule.Chain}, Handle: rule.Handle}); err != nil {
			return err
		}
	}
	return nil
}

// RemoveExemptions removes all exemptions, from both backends.
func RemoveExemptions(kernel *nft.Client) error {
	errs := []error{removeLegacyExemptions()}
	for _, f := range neighbourFamilies {
		chains, err := dnatChains(kernel, f)
		errs = append(errs, err)
		searched := map[string]bool{}
		for _, chain := range chains {
			if searched[chain.Table] {
				continue
			}
			searched[chain.Table] = true
			rules, err := kernel.Rules(f, chain.Table, "")
			errs = append(errs, err, nft.Transact(func(conn *nftables.Conn) error { return queueExemptionRemoval(conn, f.Table(chain.Table), rules) }))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("remove our rules from the chains of hostPorts: %w", err)
	}
	return nil
}

// matchesLocalAddresses recognises "-m addrtype --dst-type LOCAL" and "fib daddr type local" among a rule's expressions.
func matchesLocalAddresses(listed nft.ListedRule) bool {
	loadedAddressType := false
	for _, e := range listed.Expressions() {
		switch {
		case matchName(e) == "addrtype":
			if matchesLocalDestination(uint8(nlsock.BigUint(nlsock.Find(e.Data, unix.NFTA_MATCH_REV))), nlsock.Find(e.Data, unix.NFTA_MATCH_INFO)) {
				return true
			}
		case e.Name == "cmp" && loadedAddressType:
			equal := nlsock.BigUint(nlsock.Find(e.Data, unix.NFTA_CMP_OP)) == unix.NFT_CMP_EQ
			if equal && bytes.Equal(nft.FindPath(e.Data, unix.NFTA_CMP_DATA, unix.NFTA_DATA_VALUE), nft.Native32(unix.RTN_LOCAL)) {
				return true
			}
		}
		loadedAddressType = e.Name == "fib" && nlsock.BigUint(nlsock.Find(e.Data, unix.NFTA_FIB_RESULT)) == unix.NFT_FIB_RESULT_ADDRTYPE &&
			nlsock.BigUint(nlsock.Find(e.Data, unix.NFTA_FIB_FLAGS))&unix.NFTA_FIB_F_DADDR != 0
	}
	return false
}
