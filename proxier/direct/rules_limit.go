package direct

import (
	"time"

	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Under direct server return, the node that tunnels a client's packets to another node sees no reply. Its IPVS therefore
// calls a connection established after any SYN and ACK, even forged ones (tcp_state_transition), and keeps the entry for
// hours.
//
// The rules in this file limit how many entries last that long. A connection beyond the limit is still forwarded, but IPVS
// gets a copy of one of its segments with the flag FIN. IPVS then keeps the entry for only two minutes after the last
// segment. If a segment comes later than that, the rules of resume (rules_plain.go) make a new entry. A threshold on the
// real servers is no alternative: it would refuse connections for as long as the forged entries last.

// mostOpenConnections is how many direct connections IPVS may keep as established, in each family.
const mostOpenConnections = 1 << 18

// openConnections holds the connections that IPVS may call established.
func openConnections(f nft.Family) nft.DynamicSet {
	return nft.DynamicSet{Name: "direct-open", Key: f.FlowKeyType(), Size: mostOpenConnections, Timeout: tunnelIdleLimit}
}

// closingConnections holds the connections for which IPVS has just seen a FIN.
// Without this set, the ACK that follows a client's FIN would count as a new connection.
func closingConnections(f nft.Family) nft.DynamicSet {
	return nft.DynamicSet{Name: "direct-closing", Key: f.FlowKeyType(), Size: mostOpenConnections, Timeout: 15 * time.Second}
}

// wholeTCPHeader matches if the header's last field is there. IPVS ignores the flags of a shorter segment.
var wholeTCPHeader = nft.Clause{
	&expr.Payload{DestRegister: nft.Register, Base: expr.PayloadBaseTransportHeader, Offset: 18, Len: 2},
	nft.Compare(expr.CmpOpGte, []byte{0, 0}),
}

// limitOpenConnections keeps the set of open connections in step with IPVS's own states. It therefore tests the flags in the
// same order as IPVS: RST, SYN, FIN. No other rule may drop a segment between the chain beforeIPVS and IPVS.
func (r directRuleset) limitOpenConnections(beforeIPVS *nft.Chain) {
	flow := r.LoadFlow()
	open := openConnections(r.Family)
	closing := closingConnections(r.Family)

	syn := r.Chain("direct-count-syn")
	syn.Add(closing.Delete(flow))
	syn.Add(open.Has(flow), open.Update(flow)) // a SYN restarts the timer of an established entry

	finCopy := r.Chain(finCopyChain)
	finCopy.Add(nft.TCPFlags(nft.FIN, 0), setTCPFlag(nft.FIN), nft.ChangePriority(onlyForIPVS), r.CopyToLoopback(), clearTCPFlag(nft.FIN), nft.ChangePriority(0))

	count := r.Chain("direct-count")
	count.Add(nft.AnyReset, wholeTCPHeader, open.Delete(flow), nft.Accept)
	count.Add(nft.TCPFlags(nft.SYN, nft.SYN), nft.GoTo(syn.Name))
	count.Add(nft.TCPFlags(nft.FIN, nft.FIN), wholeTCPHeader, open.Delete(flow), closing.Update(flow), nft.Accept)
	count.Add(closing.Has(flow), closing.Update(flow), nft.Accept)
	count.Add(open.Update(flow), nft.Accept)
	count.Add(wholeTCPHeader, nft.Jump(finCopy.Name)) // the set is full
	count.Add(wholeTCPHeader, closing.Update(flow))

	// A connection to an endpoint on this node has had a reply, and is not counted.
	oneWay := nft.CtState(nft.NewOrUntracked | expr.CtStateBitINVALID)
	beforeIPVS.Add(nft.ProtocolIs(ipvs.TCP), oneWay, r.DestinationIn(Frontends), nft.GoTo(count.Name))
}

const finCopyChain = "direct-copy-fin"

// limitResumed keeps a resumed connection that is beyond the limit from becoming established. A connection is resumed when
// IPVS makes an entry for it from a segment that is not a SYN.
func (r directRuleset) limitResumed(resume *nft.Chain) {
	resume.Add(nft.ProtocolIs(ipvs.TCP), openConnections(r.Family).Lacks(r.LoadFlow()), nft.Jump(finCopyChain))
}

// setTCPFlag and clearTCPFlag do not correct the checksum, so a rule must undo its change before the segment is sent on.

func setTCPFlag(flag byte) nft.Clause   { return writeTCPFlag(flag, flag) }
func clearTCPFlag(flag byte) nft.Clause { return writeTCPFlag(flag, 0) }

func writeTCPFlag(flag, value byte) nft.Clause {
	return nft.Clause{nft.LoadTCPFlags(), nft.MaskAndFlip([]byte{^flag}, []byte{value}), nft.Overwrite(nft.LoadTCPFlags())}
}
