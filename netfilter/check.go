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
)

// ErrUnsupported marks the errors of Check and CheckIPv6 in which the kernel
// says that it lacks something, as opposed to failing to answer.
var ErrUnsupported = errors.New("the kernel lacks")

// everyRule is a configuration under which the rules use all that they can.
var everyRule = func() Config {
	pods := []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("2001:db8::/64")}
	return Config{IPv6: true, HealthzPort: 1, Pods: Pods{CIDRs: pods, NodeCIDRs: pods, Interface: "pod"}}
}()

// Check reports whether the kernel has all that the IPv4 rules use, and names
// the first thing that it lacks. It changes nothing, but has the kernel load
// the modules that any configuration needs.
func (c *Client) Check() error { return c.check(ipv4) }

// CheckIPv6 is Check for the IPv6 rules.
func (c *Client) CheckIPv6() error { return c.check(ipv6) }

// TrustInstalled spares a restart the trial transactions, each of which waits for an RCU grace period: where
// our rules are in the kernel, Check passes without asking. It must come before any other call.
func (c *Client) TrustInstalled() {
	for _, f := range families(true) {
		// Of all chains, this one needs the most.
		if found := c.installedCopier(f); found != cannotCopy {
			c.trusted[f] = true
			c.copier[f] = func() copier { return found }
		}
	}
}

func (c *Client) check(f family) error {
	if c.trusted[f] {
		return nil
	}
	if _, err := c.readFilter(f); err != nil {
		return lacks("nftables (module nf_tables)", err)
	}
	r := &ruleset{family: f, config: everyRule, copier: c.copier[f](), lacking: c.lacking[f]()}
	filters, _ := c.readFilters(f) // xtables.CheckAccepts tells of a legacy table that cannot be read
	r.firewall = firewallOf(filters, nil)
	chains := r.build()
	if err := c.findMatches(f, chains); err != nil {
		return err
	}
	if r.firewall != (firewall{}) {
		if err := c.findMatches(f, []*chain{acceptChain()}); err != nil {
			return err
		}
	}
	return dryRun(f, chains, r.dynamicSets()...)
}

// LoadFilterMatches loads the modules that our accepts will need if one of iptables' chains drops later.
func (c *Client) LoadFilterMatches() {
	_ = c.findMatches(ipv4, []*chain{acceptChain()}) // a write that needs one says so
}

// CheckOutlierDetection is Check for the IPv4 rules of NoteUnanswered and Listen. Those for IPv6 take no other module.
func (c *Client) CheckOutlierDetection() error {
	r := &ruleset{family: ipv4, config: Config{NoteUnanswered: true}}
	plain := r.chain("outlier-detection")
	r.noteUnanswered(plain)
	r.acceptEstablished(plain)
	r.listen()
	if err := c.findMatches(ipv4, r.chains); err != nil {
		return err
	}
	return dryRun(ipv4, r.chains, append(r.dynamicSets(), ipv4.suspectSets()...)...)
}

// CheckTunnel is Check for the rules of a Tunnel.
func (c *Client) CheckTunnel(withIPv6 bool) error {
	on := Tunnel{On: true}
	f := familyFor(withIPv6)
	r := &ruleset{family: f, config: Config{Tunnel4: on, Tunnel6: on}, copier: c.copier[f]()}
	r.direct()
	r.resume(r.chain("unscheduled"))
	return dryRun(r.family, r.chains, r.dynamicSets()...)
}

// lacks names a feature in the error that came of trying it.
func lacks(feature string, err error) error {
	for _, errno := range []error{unix.ENOENT, unix.EOPNOTSUPP, unix.EAFNOSUPPORT, unix.EPROTONOSUPPORT, unix.EINVAL} {
		if errors.Is(err, errno) {
			return fmt.Errorf("%w %s: %w", ErrUnsupported, feature, errno)
		}
	}
	return fmt.Errorf("check for %s: %w", feature, err)
}

// findMatches asks for each xtables match that the chains use.
func (c *Client) findMatches(f family, chains []*chain) error {
	found := map[string]bool{}
	for _, chain := range chains {
		for _, e := range slices.Concat(chain.rules...) {
			match, ok := e.(*expr.Match)
			if !ok {
				continue
			}
			feature := fmt.Sprintf("revision %d of the xtables match %q for family %s (module xt_%[2]s)", match.Rev, match.Name, f)
			if found[feature] {
				continue
			}
			switch err := c.reader.FindMatch(uint8(f.nft), match.Name, match.Rev); {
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

// dryRun has the kernel accept the chains, and searches for the first part of them that it refuses.
func dryRun(f family, chains []*chain, dynamic ...dynamicSet) error {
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
		return nil // what failed has passed since
	}
	feature := "nftables tables and sets"
	if n > 0 {
		feature = features[n-1]
	}
	return lacks(fmt.Sprintf("%s for family %s", feature, f), refusal)
}

// firstParts copies the first n parts of the chains, or all if n is negative, and names
// what each asks of the kernel. The chains themselves come first, and then each expression.
func firstParts(chains []*chain, n int) (parts []*chain, features []string) {
	for _, c := range chains {
		if len(features) == n {
			return parts, features
		}
		parts = append(parts, &chain{name: c.name, hook: c.hook})
		feature := fmt.Sprintf("the nftables chain %s", c.name)
		if c.hook.kind == nftables.ChainTypeNAT {
			feature = "nftables chains of type nat (module nft_chain_nat)"
		}
		features = append(features, feature)
	}
	for i, c := range chains {
		for _, rule := range c.rules {
			parts[i].add()
			copied := &parts[i].rules[len(parts[i].rules)-1]
			for _, e := range rule {
				if len(features) == n {
					return parts, features
				}
				// The ipsets may not exist yet.
				if match, ok := e.(*expr.Match); !ok || match.Name != "set" {
					*copied = append(*copied, e)
					name := strings.ToLower(reflect.TypeOf(e).Elem().Name())
					features = append(features, fmt.Sprintf("the nftables expression %q (module nft_%[1]s, if it has one) as chain %s uses it", name, c.name))
				}
			}
		}
	}
	return parts, features
}

// tryTable writes the chains in a transaction that is bound to fail at its last step.
func tryTable(f family, chains []*chain, dynamic ...dynamicSet) error {
	table := f.table(tableName + "-check")
	err := transact(func(conn *nftables.Conn) error {
		conn.AddTable(table)
		if err := queueTable(conn, f, table, allSets, dynamic, chains); err != nil {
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
