package netfilter

import (
	"os"
	"sync"

	"github.com/google/nftables"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// LoadModules makes the kernel load the modules that the rules need, several at a time. It reports no error: Check names what is missing.
// Check alone would load the modules one after another, and the kernel would restart the whole transaction for each.
func (c *Client) LoadModules(withIPv6 bool) {
	_, _ = hostfirewall.ReadInput(c.kernel, nft.IPv4) // nf_tables, which all the others need
	try := func(module string, f nft.Family, probe nft.Chain) {
		if _, err := os.Stat("/sys/module/" + module); err != nil && !c.trusted[f] {
			probe.Name = module
			_ = tryTable(f, []*nft.Chain{&probe})
		}
	}
	rule := func(c nft.Clause) nft.Chain { return nft.Chain{Rules: []nft.Clause{c}} }
	var group sync.WaitGroup
	defer group.Wait()
	// Modules with a common dependency load one after another. Otherwise each modprobe would unpack that dependency.
	group.Go(func() {
		try("nft_chain_nat", nft.IPv4, nft.Chain{Hook: nft.Hook{Type: nftables.ChainTypeNAT, Number: *nftables.ChainHookPrerouting, Priority: nft.BeforeDNAT}})
		try("nft_nat", nft.IPv4, rule(identityDNAT(nft.IPv4)))
		try("nft_masq", nft.IPv4, rule(nft.Masquerade))
	})
	group.Go(func() {
		try("nft_reject_ipv4", nft.IPv4, rule(nft.Reset))
		if withIPv6 {
			try("nft_reject_ipv6", nft.IPv6, rule(nft.Reset))
		}
	})
	group.Go(func() {
		for _, f := range nft.Families(withIPv6) {
			c.copier[f]()
		}
	})
	group.Go(func() {
		for _, f := range nft.Families(withIPv6) {
			c.lacking[f]()
		}
	})
	try("nft_ct", nft.IPv4, rule(nft.CtStatus(nft.StatusConfirmed)))
	_ = c.kernel.FindMatch(nft.IPv4, "set", 1)
}
