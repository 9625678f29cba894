package netfilter

import (
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// The first node of a direct connection sees no reply. Its IPVS therefore calls a connection
// established after any SYN and ACK, even forged ones, and keeps the entry for hours.
//
// The rules in this file limit how many entries last that long. A connection beyond the limit
// is forwarded like any other, but IPVS gets a copy of one segment with the FIN flag. IPVS then keeps the
// entry for two minutes after the last segment, and a later segment has the connection resumed.
// A threshold on the real servers would refuse connections instead, for as long as the forged entries last.

// mostOpenConnections is the limit, for each family.
const mostOpenConnections = 1 << 18

// openConnections holds the connections that IPVS may call established.
func (f family) openConnections() dynamicSet {
	return dynamicSet{name: "direct-open", key: f.flowKeyType(), size: mostOpenConnections, timeout: tunnelIdleLimit}
}

// closingConnections holds those of which IPVS has just seen a FIN. It keeps the ACK that
// follows a client's FIN from counting as a new connection.
func (f family) closingConnections() dynamicSet {
	return dynamicSet{name: "direct-closing", key: f.flowKeyType(), size: mostOpenConnections, timeout: 15 * time.Second}
}

// flowKeyType is a source address and port, and a destination address and port.
func (f family) flowKeyType() nftables.SetDatatype {
	return nftables.MustConcatSetType(f.addrType(), nftables.TypeInetService, f.addrType(), nftables.TypeInetService)
}

// loadFlow loads a key of flowKeyType.
func (f family) loadFlow() clause {
	destination := f.loadAddr(f.destOffset)
	destination.DestRegister = f.wordsAfterAddr(1)
	return clause{f.loadAddr(f.sourceOffset), loadSourcePort(f.wordsAfterAddr(0)), destination, loadPort(f.wordsAfterAddr(1 + f.addrLen/4))}
}

// wholeTCPHeader matches if the header's last field is there. IPVS ignores the flags of a shorter segment.
var wholeTCPHeader = clause{
	&expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: 18, Len: 2},
	compare(expr.CmpOpGte, []byte{0, 0}),
}

// limitOpenConnections follows IPVS's own states, and so reads the flags in IPVS's order: RST, SYN, FIN.
// No other rule may drop a segment between the chain beforeIPVS and IPVS.
func (r *ruleset) limitOpenConnections(beforeIPVS *chain) {
	flow := r.loadFlow()
	open := r.openConnections()
	closing := r.closingConnections()

	syn := r.chain("direct-count-syn")
	syn.add(closing.delete(flow))
	syn.add(open.has(flow), open.update(flow)) // a SYN restarts the timer of an established entry

	finCopy := r.chain(finCopyChain)
	finCopy.add(tcpFlags(finFlag, 0), setTCPFlag(finFlag), changePriority(onlyForIPVS), r.dupToLoopback(), clearTCPFlag(finFlag), changePriority(0))

	count := r.chain("direct-count")
	count.add(anyReset, wholeTCPHeader, open.delete(flow), accept)
	count.add(tcpFlags(tcpSYN, tcpSYN), goTo(syn.name))
	count.add(tcpFlags(finFlag, finFlag), wholeTCPHeader, open.delete(flow), closing.update(flow), accept)
	count.add(closing.has(flow), closing.update(flow), accept)
	count.add(open.update(flow), accept)
	count.add(wholeTCPHeader, jump(finCopy.name)) // the set is full
	count.add(wholeTCPHeader, closing.update(flow))

	// A connection to an endpoint on this node has had a reply, and is not counted.
	oneWay := ctState(newOrUntracked | expr.CtStateBitINVALID)
	beforeIPVS.add(protocolIs(ipvs.TCP), oneWay, r.destinationIn(Direct), goTo(count.name))
}

const finCopyChain = "direct-copy-fin"

// limitResumed keeps a resumed connection that is beyond the limit from becoming established.
func (r *ruleset) limitResumed(resume *chain) {
	resume.add(protocolIs(ipvs.TCP), r.openConnections().lacks(r.loadFlow()), jump(finCopyChain))
}

// These leave the checksum alone, so a rule must undo its change before the segment is sent on.

func setTCPFlag(flag byte) clause   { return writeTCPFlag(flag, flag) }
func clearTCPFlag(flag byte) clause { return writeTCPFlag(flag, 0) }

func writeTCPFlag(flag, value byte) clause {
	return clause{loadTCPFlags(), maskAndFlip([]byte{^flag}, []byte{value}), overwrite(loadTCPFlags())}
}
