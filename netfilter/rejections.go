package netfilter

import (
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/rejection"
)

// To reject a packet is to refuse or to drop it. Every rule that rejects a packet goes through a chain of this file, which counts it first.
// The kernel does the counting, in sets of a fixed size, so a flood costs the proxy nothing. rejections_read.go reads the sets.
//
// The rules that drop our own copies of a packet reject nothing, and are not counted.

// Reason says why a packet was rejected. Its number is part of the keys in the kernel, so it must never change.
type Reason uint8

// The reasons. A frontend is an address, protocol and port of a Service.
const (
	NoEndpoint        Reason = 1  // the frontend has no usable endpoint anywhere
	NoLocalEndpoint   Reason = 2  // it has a Local policy, and no endpoint on this node
	SourceRange       Reason = 3  // its source ranges do not admit the client
	UndeclaredPort    Reason = 4  // the address is a Service's, but no Service has the port
	RefusedByEndpoint Reason = 5  // the endpoint has answered a SYN with a reset (see endpointresets.go)
	NotProgrammed     Reason = 6  // IPVS has not forwarded the packet, as when the virtual server is missing
	SchedulerChange   Reason = 7  // Client.Bypass has paused the virtual server
	InvalidSegment    Reason = 8  // the segment fits no connection, and cannot begin one
	DirectReturn      Reason = 9  // the rules of direct server return do not trust the packet
	FTPDataPort       Reason = 10 // the client's source port is 20, for which IPVS picks no real server
	NodeSelector      Reason = 11 // the client is outside the cluster, and the Service's node selector leaves this node out
)

// scope says how much of a rejected packet's destination is in the key of its count.
// The key holds only what a rule has checked against a set. So no client can fill the set of counts by choosing destinations.
type scope string

const (
	byFrontend scope = "frontend"
	byAddress  scope = "address"
	byReason   scope = "reason"
	// byPortRange takes the place of byFrontend for a port of a range. The key has the port of the range's frontend.
	byPortRange scope = "port-range"
)

var reasons = map[Reason]struct {
	name  rejection.Name
	scope scope
}{
	NoEndpoint:        {rejection.NoEndpoint, byFrontend},
	NoLocalEndpoint:   {rejection.NoLocalEndpoint, byFrontend},
	SourceRange:       {rejection.SourceRange, byFrontend},
	UndeclaredPort:    {rejection.UndeclaredPort, byAddress},
	RefusedByEndpoint: {rejection.RefusedByEndpoint, byFrontend},
	NotProgrammed:     {rejection.NotProgrammed, byFrontend},
	SchedulerChange:   {rejection.SchedulerChange, byFrontend},
	FTPDataPort:       {rejection.FTPDataPort, byFrontend},
	NodeSelector:      {rejection.NodeSelector, byFrontend},
	// Every busy Service gets late segments of connections that have ended, so these counts name no Service.
	InvalidSegment: {rejection.InvalidSegment, byReason},
	DirectReturn:   {rejection.DirectReturn, byReason},
}

// String returns the reason's name in the metrics.
func (reason Reason) String() string { return string(reasons[reason].name) }

// reasonPriority, plus a Reason, is the priority by which a packet carries its reason to the rules that count it.
// It is a traffic class with the major number 0xffff, which the kernel reserves, so no queue uses it.
const reasonPriority = 0xffff4980

// The limits of what the kernel remembers.
const (
	// CountsLast is how long a count stays after its last packet.
	CountsLast = 10 * time.Minute
	// ClientsLast is how long a client stays listed after its last rejected packet.
	ClientsLast = 5 * time.Minute

	// The sizes are multiples of 65,536 on purpose. nft_rhash_init keeps only the low 16 bits of a size as its hint,
	// so these sets start small, and take memory only as they fill.
	mostCounts  = 1 << 18
	mostClients = 1 << 16

	// Each count adds clients to the list at this rate, and renews their timeouts at this rate too. So a flood from forged
	// sources takes at most 6,400 places in the list, and the clients of other frontends are still listed.
	clientsPerSecond = 10
	clientsInBurst   = 200
)

// countsSet has a counter for each destination and reason.
func countsSet(f nft.Family) nft.DynamicSet {
	key := nftables.MustConcatSetType(f.AddrType(), nftables.TypeInetProto, nftables.TypeInetService, nftables.TypeClassID)
	return nft.DynamicSet{Name: "rejected", Key: key, Size: mostCounts, Timeout: CountsLast}
}

// additionsSet has the keys of countsSet. Each element limits how fast its new clients enter clientsSet.
func additionsSet(f nft.Family) nft.DynamicSet {
	return nft.DynamicSet{Name: "rejected-additions", Key: countsSet(f).Key, Size: mostCounts, Timeout: time.Minute}
}

// renewalsSet is like additionsSet, for the clients that are listed already. With one limit for both, a busy client would keep new ones out.
func renewalsSet(f nft.Family) nft.DynamicSet {
	set := additionsSet(f)
	set.Name = "rejected-renewals"
	return set
}

// clientsSet has a counter for each destination, reason and source address.
func clientsSet(f nft.Family) nft.DynamicSet {
	key := nftables.MustConcatSetType(f.AddrType(), nftables.TypeInetProto, nftables.TypeInetService, nftables.TypeClassID, f.AddrType())
	return nft.DynamicSet{Name: "rejected-clients", Key: key, Size: mostClients, Timeout: ClientsLast}
}

// rejectionSets returns the sets that a table needs if it has any rule of DropAs or refuseAs.
func (r *Ruleset) rejectionSets() []nft.DynamicSet {
	if r.lacking.counting != nil {
		return nil
	}
	return []nft.DynamicSet{countsSet(r.Family), additionsSet(r.Family), renewalsSet(r.Family), clientsSet(r.Family)}
}

// DropAs counts a packet as rejected for a reason, and drops it.
func (r *Ruleset) DropAs(reason Reason) nft.Clause { return r.reject("drop-", reason, nft.Drop) }

// refuseAs counts a packet as rejected for a reason, and refuses it.
func (r *Ruleset) refuseAs(reason Reason) nft.Clause {
	return r.reject("refuse-", reason, nft.GoTo(refuseChain))
}

// reject leads to a chain that counts a packet and then gives it a verdict. The verdict is a rule
// of its own, so it holds even if the counting fails, as when a set is full.
func (r *Ruleset) reject(prefix string, reason Reason, verdict nft.Clause) nft.Clause {
	if r.lacking.counting != nil {
		return verdict
	}
	c := r.sharedChain(prefix+reason.String(), func(c *nft.Chain) {
		c.Add(r.countAs(reason))
		c.Add(verdict)
	})
	return nft.GoTo(c.Name)
}

// countAs counts a packet, and goes on with the next rule. It overwrites the packet's priority.
func (r *Ruleset) countAs(reason Reason) nft.Clause {
	return slices.Concat(nft.ChangePriority(reasonPriority+uint32(reason)), nft.Jump(r.countingChain(reasons[reason].scope).Name))
}

func countingChainName(by scope) string { return "count-by-" + string(by) }

// countingChain returns the chain that counts a packet and lists its client. The packet's priority must hold the reason.
func (r *Ruleset) countingChain(by scope) *nft.Chain {
	return r.sharedChain(countingChainName(by), func(c *nft.Chain) {
		if by == byFrontend && r.needs().PortRanges {
			c.Add(r.inRange(), nft.GoTo(r.countingChain(byPortRange).Name))
		}
		source := r.LoadAddr(r.SourceOffset)
		source.DestRegister = r.WordsAfterAddr(3)
		count := r.loadCountKey(by)
		client := append(r.loadCountKey(byFrontend), source)
		if by == byPortRange {
			client = append(slices.Clone(count), source)
		}
		clients := clientsSet(r.Family)

		c.Add(countsSet(r.Family).UpdateAndCount(count))
		// These rules ask whether the list lacks the client, since a lookup that finds an element runs its counter (nft_lookup_eval).
		c.Add(clients.Lacks(client), additionsSet(r.Family).WithinRate(count, clientsPerSecond, clientsInBurst), clients.UpdateAndCount(client), nft.Return)
		c.Add(clients.Lacks(client), nft.Return)
		c.Add(renewalsSet(r.Family).WithinRate(count, clientsPerSecond, clientsInBurst), clients.UpdateAndCount(client), nft.Return)
		c.Add(clients.Count(client))
	})
}

// loadCountKey loads a key of countsSet. The parts of the destination that the scope leaves out are zero.
func (r *Ruleset) loadCountKey(by scope) nft.Clause {
	key := r.LoadDestination()
	if by == byPortRange {
		key = r.loadRangeKey()
	} else if by != byFrontend {
		key = append(key, nft.Zero(r.WordsAfterAddr(0), 1), nft.Zero(r.WordsAfterAddr(1), 2))
	}
	if by == byReason {
		key = append(key, nft.Zero(nft.Register, r.AddrLen))
	}
	return append(key, &expr.Meta{Key: expr.MetaKeyPRIORITY, Register: r.WordsAfterAddr(2)})
}
