package netfilter

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"sort"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// ErrUnsupported marks the errors of Check and CheckIPv6 in which the kernel
// says that it lacks something, as opposed to failing to answer.
var ErrUnsupported = errors.New("the kernel lacks")

// everyRule is the Config that Check tries. It turns on the core rules for pods and for the healthz port.
var everyRule = func() Config {
	pods := []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("2001:db8::/64")}
	return Config{IPv6: true, HealthzPort: 1, Pods: Pods{CIDRs: pods, NodeCIDRs: pods, Interface: "pod"}}
}()

// Check tests whether the kernel accepts the IPv4 rules for the Config everyRule, and names the first thing that the kernel lacks.
// It does not try the rules of Extensions, localhost.go, hostports.go, pin.go or routed.go.
// It changes no rule, but makes the kernel load the modules that the tried rules need.
func (c *Client) Check() error { return c.check(nft.IPv4) }

// CheckIPv6 is Check for the IPv6 rules.
func (c *Client) CheckIPv6() error { return c.check(nft.IPv6) }

// TrustInstalled makes Check pass at once for each family whose rules are already in the kernel, with the rule that copies a packet.
// That speeds up a restart, since each of Check's trial transactions waits for an RCU grace period.
// TrustInstalled must precede every other call.
func (c *Client) TrustInstalled() {
	for _, f := range nft.Families(true) {
		// installedCopier reads the chain that needs the most of the kernel.
		if found := c.installedCopier(f); found != cannotCopy {
			c.trusted[f] = true
			c.copier[f] = func() copier { return found }
		}
	}
}

func (c *Client) check(f nft.Family) error {
	if c.trusted[f] {
		return nil
	}
	if _, err := hostfirewall.ReadInput(c.kernel, f); err != nil {
		return lacks("nftables (module nf_tables)", err)
	}
	r := &Ruleset{Family: f, config: everyRule, copier: c.copier[f](), lacking: c.lacking[f]()}
	found, _ := c.firewall.Inspect(f) // hostfirewall.CheckLegacyForward tells of a legacy table that cannot be read
	r.firewall = found.Policy
	chains := r.build()
	if err := c.findMatches(f, chains); err != nil {
		return err
	}
	if r.firewall != (hostfirewall.Policy{}) {
		if err := c.findMatches(f, []*nft.Chain{hostfirewall.AcceptChainInNFTables(f)}); err != nil {
			return err
		}
	}
	return dryRun(f, chains, r.dynamicSets()...)
}

// LoadFilterMatches loads the modules that hostfirewall.AcceptChain will need if iptables' INPUT or FORWARD drops by default later.
func (c *Client) LoadFilterMatches() {
	_ = c.findMatches(nft.IPv4, []*nft.Chain{hostfirewall.AcceptChainInNFTables(nft.IPv4)}) // a later write reports a missing match
}

// CheckExtension is Check for the sets, chains and rules of one Extension in one family.
func (c *Client) CheckExtension(f nft.Family, extension Extension) error {
	r := &Ruleset{Family: f, config: Config{Extensions: []Extension{extension}}, copier: c.copier[f](), lacking: c.lacking[f]()}
	extension.AddChains(r)
	for _, place := range allPlaces {
		extension.AddRules(r, place, r.Chain(string(place)))
	}
	if err := c.findMatches(f, r.chains); err != nil {
		return err
	}
	return dryRun(f, r.chains, r.dynamicSets()...)
}

// lacks wraps the error that came of trying a kernel feature. It adds ErrUnsupported if the errno says that the feature is missing.
func lacks(feature string, err error) error {
	for _, errno := range []error{unix.ENOENT, unix.EOPNOTSUPP, unix.EAFNOSUPPORT, unix.EPROTONOSUPPORT, unix.EINVAL} {
		if errors.Is(err, errno) {
			return fmt.Errorf("%w %s: %w", ErrUnsupported, feature, errno)
		}
	}
	return fmt.Errorf("check for %s: %w", feature, err)
}

// findMatches fails unless the kernel has each xtables match that the chains use.
func (c *Client) findMatches(f nft.Family, chains []*nft.Chain) error {
	found := map[string]bool{}
	for _, chain := range chains {
		for _, e := range slices.Concat(chain.Rules...) {
			match, ok := e.(*expr.Match)
			if !ok {
				continue
			}
			feature := fmt.Sprintf("revision %d of the xtables match %q for family %s (module xt_%[2]s)", match.Rev, match.Name, f)
			if found[feature] {
				continue
			}
			switch err := c.kernel.FindMatch(f, match.Name, match.Rev); {
			case errors.Is(err, unix.EINVAL):
				return lacks("xtables matches in nftables (module nft_compat)", err)
			case err != nil:
				return lacks(feature, err)
			}
			found[feature] = true
		}
	}
	return nil
}

// dryRun tests whether the kernel would accept the chains, and writes nothing. If the kernel refuses them,
// dryRun finds the first chain or expression that it refuses, by binary search, and names that in the error.
func dryRun(f nft.Family, chains []*nft.Chain, dynamic ...nft.DynamicSet) error {
	all, features := firstParts(chains, -1)
	if tryTable(f, all, dynamic...) == nil {
		return nil
	}
	var refusal error
	n := sort.Search(len(features)+1, func(n int) bool {
		parts, _ := firstParts(chains, n)
		err := tryTable(f, parts, dynamic...)
		if err != nil {
			refusal = err
		}
		return err != nil
	})
	if refusal == nil {
		return nil // the first failure was transient
	}
	feature := "nftables tables and sets"
	if n > 0 {
		feature = features[n-1]
	}
	return lacks(fmt.Sprintf("%s for family %s", feature, f), refusal)
}

// firstParts returns a copy of the chains that is cut off after n parts, or is whole if n is negative. The parts are first
// all chains, without rules, and then each expression. Matches of ipsets are always left out.
// features names what each copied part needs of the kernel.
func firstParts(chains []*nft.Chain, n int) (parts []*nft.Chain, features []string) {
	for _, c := range chains {
		if len(features) == n {
			return parts, features
		}
		parts = append(parts, &nft.Chain{Name: c.Name, Hook: c.Hook})
		feature := fmt.Sprintf("the nftables chain %s", c.Name)
		if c.Hook.Type == nftables.ChainTypeNAT {
			feature = "nftables chains of type nat (module nft_chain_nat)"
		}
		features = append(features, feature)
	}
	for i, c := range chains {
		for _, rule := range c.Rules {
			parts[i].Add()
			copied := &parts[i].Rules[len(parts[i].Rules)-1]
			for _, e := range rule {
				if len(features) == n {
					return parts, features
				}
				// The ipsets may not exist yet.
				if match, ok := e.(*expr.Match); !ok || match.Name != "set" {
					*copied = append(*copied, e)
					name := strings.ToLower(reflect.TypeOf(e).Elem().Name())
					features = append(features, fmt.Sprintf("the nftables expression %q (module nft_%[1]s, if it has one) as chain %s uses it", name, c.Name))
				}
			}
		}
	}
	return parts, features
}

// tryTable tests whether the kernel accepts the chains. Its transaction ends by creating the table a second time,
// so the kernel always rolls it back. If that last step is the first to fail, the chains are fine.
func tryTable(f nft.Family, chains []*nft.Chain, dynamic ...nft.DynamicSet) error {
	table := f.Table(TableName + "-check")
	err := nft.Transact(func(conn *nftables.Conn) error {
		conn.AddTable(table)
		if err := queueTable(conn, f, table, declaredSets(), dynamic, chains); err != nil {
			return err
		}
		conn.CreateTable(table)
		return nil
	})
	if first, _ := errors.AsType[unix.Errno](err); first == unix.EEXIST {
		return nil
	}
	return err
}
