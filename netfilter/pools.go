package netfilter

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// A pool is an IPVS virtual server that matches a packet's whole mark. Other programs keep values in that mark, so we only borrow it:
//
//	just before IPVS   a frontend's chain (pools_choice.go) saves the mark in the packet's priority, and sets a pool's mark
//	IPVS               picks a real server of that pool, unless it knows the connection
//	just after IPVS    the saved mark is put back, and the priority becomes zero
//
// Only a flow's packets before its first reply get a pool's mark. IPVS finds the later packets in its table of connections.
// If the pool is missing, IPVS uses the virtual server of the packet's address and port.

// The priorities of the chains around IPVS.
const (
	beforeInputIPVS = 98
	afterInputIPVS  = 100
	// firstInOutput is where a packet comes that IPVS forwards to another host or to a pod. It is ahead of the table raw, at -300.
	firstInOutput = -320
)

// PoolRules is the Extension that sends new connections to pools.
type PoolRules struct {
	// PortRanges and TargetPorts are as in Needs.
	PortRanges, TargetPorts bool
}

// Needs implements Extension.
func (p PoolRules) Needs(nft.Family) Needs {
	needs := Needs{Sets: []Set{Pools, ChoosePool}, PortRanges: p.PortRanges, TargetPorts: p.TargetPorts}
	if p.PortRanges {
		needs.Sets = append(needs.Sets, PortRanges)
	}
	if p.TargetPorts {
		needs.Sets = append(needs.Sets, ChoosePoolByOriginalPort, TargetPorts, SteerToTargetPorts)
	}
	return needs
}

// AddRules implements Extension. The core rules find port ranges and target ports by themselves: see ranges.go.
func (PoolRules) AddRules(*Ruleset, Place, *nft.Chain) {}

// AddChains implements Extension.
func (p PoolRules) AddChains(r *Ruleset) {
	choose := p.choosePool(r)
	isNew := nft.CtState(expr.CtStateBitNEW)
	input := r.BaseChain("choose-pool-input", nftables.ChainTypeFilter, nftables.ChainHookInput, beforeInputIPVS)
	input.Add(isNew, nft.GoTo(choose.Name))
	output := r.BaseChain("choose-pool-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, nft.BeforeOutputIPVS)
	if !r.lacking.ipvsMatch {
		output.Add(isNew, nft.ForwardedByIPVS, nft.Accept) // it has had its pool in the input hook
	}
	output.Add(isNew, nft.GoTo(choose.Name))
	if len(r.routedDevices) > 0 {
		// The copy of routed.go must keep its priority. So that goes into the mark, which is about to be saved in the priority.
		output.Add(nft.PriorityIs(disguisedCopy), nft.Clause{nft.LoadPriority, nft.SetMark}, nft.GoTo(choose.Name))
	}

	// A packet for an endpoint on the host's network stays in the hook in which IPVS has translated it.
	returnMark := slices.Concat(nft.MarkIsNot(0), isNew, nft.Clause{nft.LoadMark}, Pools.hasKey(r.Family), nft.Clause{nft.LoadPriority, nft.SetMark}, nft.ChangePriority(0))
	r.BaseChain("return-mark-forwarded", nftables.ChainTypeFilter, nftables.ChainHookOutput, firstInOutput).Add(returnMark)
	r.BaseChain("return-mark-input", nftables.ChainTypeFilter, nftables.ChainHookInput, afterInputIPVS).Add(returnMark)
	r.BaseChain("return-mark-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, afterOutputIPVS).Add(returnMark)
}

// choosePool returns the chain that sends a packet to its frontend's chain. That needs the frontend's marker (see HasMarker),
// so once kube-proxy is back, no packet goes to a pool that nobody keeps up to date.
func (p PoolRules) choosePool(r *Ruleset) *nft.Chain {
	c := r.Chain("choose-pool")
	if p.TargetPorts {
		c.Add(r.loadOriginalPortKey(), ChoosePoolByOriginalPort.verdict())
	}
	if p.PortRanges {
		// The packet's port waits in its priority, since the flow may have had a DNAT.
		restore := nft.Clause{nft.LoadPriority, nft.Overwrite(nft.LoadPort(0))}
		ofRange := r.Chain("choose-pool-of-range")
		ofRange.Add(nft.Clause{nft.LoadPort(nft.Register), nft.SetPriority}, r.setFrontendPort(), r.HasMarker(), restore, r.loadRangeKey(), ChoosePool.verdict())
		ofRange.Add(restore, nft.ChangePriority(0))
		c.Add(r.inRange(), nft.GoTo(ofRange.Name))
	}
	c.Add(r.HasMarker(), r.LoadDestination(), ChoosePool.verdict())
	return c
}

// CheckDraws returns an error if the kernel cannot draw one of several pools.
func (c *Client) CheckDraws() error {
	inTurn := &nft.Chain{Name: "in-turn"}
	inTurn.Add(PoolChoice{}.oneIn(nft.IPv4, 2, 0))
	byClient := &nft.Chain{Name: "by-client"}
	byClient.Add(PoolChoice{ByClient: true}.oneIn(nft.IPv4, 2, 0))
	if errors.Is(tryTable(nft.IPv4, []*nft.Chain{inTurn, byClient}), unix.ENOENT) {
		return fmt.Errorf("%w the module nft_numgen or nft_hash", ErrUnsupported)
	}
	return nil // a write meets any other failure too, and reports it
}
