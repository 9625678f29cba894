package netfilter

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// lacking lists the optional features that the kernel does not have. The rules work without them.
type lacking struct {
	// Without the xtables match "ipvs", every packet with the masquerade bit is masqueraded.
	ipvsMatch bool
	// Without the expression "socket", the node's own invalid resets without ACK are dropped, whatever their connection.
	socket bool
	// counting is set if the kernel lacks the expression "counter" or "limit". Rejected packets are then not counted.
	counting error
}

// probeLacking tries each optional feature. The kernel loads the feature's module if it has that module.
func (c *Client) probeLacking(f nft.Family) lacking {
	var found lacking
	found.ipvsMatch = errors.Is(c.kernel.FindMatch(f, "ipvs", 0), unix.ENOENT)
	// A trial waits for an RCU grace period. It is not needed if the installed rules already use the expression.
	installed, _ := c.kernel.NamedChains(f, []nft.ChainID{{Table: TableName, Name: strayChain}})
	if len(installed) == 0 {
		found.socket = errors.Is(tryTable(f, []*nft.Chain{{Name: strayChain, Rules: []nft.Clause{hasSocket}}}), unix.ENOENT)
	}
	found.counting = c.probeCounting(f)
	return found
}

// probeCounting returns an error if the kernel says that it lacks what the rules of rejections.go need.
func (c *Client) probeCounting(f nft.Family) error {
	if installed, _ := c.kernel.NamedChains(f, []nft.ChainID{{Table: TableName, Name: countingChainName(byFrontend)}}); len(installed) > 0 {
		return nil
	}
	r := &Ruleset{Family: f}
	r.countingChain(byFrontend)
	err := tryTable(f, r.chains, r.rejectionSets()...)
	if err == nil {
		return nil
	}
	if err = lacks("counters and rate limits in nftables sets (modules nft_counter and nft_limit)", err); errors.Is(err, ErrUnsupported) {
		return err
	}
	return nil // Check and Install meet the same failure, and report it
}
