package netfilter

import (
	"os"
	"sync"

	"github.com/google/nftables"
)

// LoadModules has the kernel load the modules of the rules side by side. Left to Check, it would load
// them one after another, and go through the whole transaction again for each. Check tells what is missing.
func (c *Client) LoadModules(withIPv6 bool) {
	_, _ = c.readFilter(ipv4) // nf_tables, which all the others need
	try := func(module string, f family, probe chain) {
		if _, err := os.Stat("/sys/module/" + module); err != nil && !c.trusted[f] {
			probe.name = module
			_ = tryTable(f, []*chain{&probe})
		}
	}
	rule := func(c clause) chain { return chain{rules: []clause{c}} }
	var group sync.WaitGroup
	defer group.Wait()
	// Modules that depend on the same one go in turn, or each modprobe would unpack that.
	group.Go(func() {
		try("nft_chain_nat", ipv4, chain{hook: hook{nftables.ChainTypeNAT, *nftables.ChainHookPrerouting, beforeDNAT}})
		try("nft_nat", ipv4, rule(ipv4.pin()))
		try("nft_masq", ipv4, rule(masquerade))
	})
	group.Go(func() {
		try("nft_reject_ipv4", ipv4, rule(reset))
		if withIPv6 {
			try("nft_reject_ipv6", ipv6, rule(reset))
		}
	})
	group.Go(func() {
		for _, f := range families(withIPv6) {
			c.copier[f]()
		}
	})
	group.Go(func() {
		for _, f := range families(withIPv6) {
			c.lacking[f]()
		}
	})
	try("nft_ct", ipv4, rule(ctStatus(ipsConfirmed)))
	_ = c.reader.FindMatch(uint8(ipv4.nft), "set", 1)
}
