package direct

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Tunnel says whether one family has the rules for direct server return.
type Tunnel struct {
	On  bool
	GUE bool // in place of IP in IP
	// Source, if valid, is the address by which other nodes know this one.
	Source netip.Addr
}

func (r directRuleset) device() Device {
	return Device{IPv6: r.Family == nft.IPv6}
}

const (
	beforeRaw     = -310 // and after reassembly, at -400
	afterAllInput = 110
)

// tunnelIdleLimit is how long IPVS keeps an idle connection. A connection can stay open after its Service has stopped asking
// for direct server return, or after its endpoint has left the EndpointSlice. So the rules record the tunnel's destinations
// in sentSet and receivedSet, and keep serving each until it has been idle for this long.
const tunnelIdleLimit = 7500 * time.Second

// sentSet holds the frontends (a Service's address, port and protocol) whose packets this node has lately sent by tunnel.
func sentSet(f nft.Family) nft.DynamicSet {
	return nft.DynamicSet{Name: "tunnel-sent", Key: f.KeyType(), Size: 65535, Timeout: tunnelIdleLimit}
}

// receivedSet holds the pairs of a frontend's address and an endpoint's address for which this node has lately received a wrapped packet.
func receivedSet(f nft.Family) nft.DynamicSet {
	return nft.DynamicSet{Name: "tunnel-received", Key: nftables.MustConcatSetType(f.AddrType(), f.AddrType()), Size: 65535, Timeout: tunnelIdleLimit}
}

func (r directRuleset) isWrapped() nft.Clause {
	switch {
	case r.tunnel.GUE:
		return append(nft.ProtocolIs(ipvs.UDP), nft.PortIs(ipvs.GUE.Port)...)
	case r.Family == nft.IPv6:
		return nft.ProtocolIs(unix.IPPROTO_IPV6)
	default:
		return nft.ProtocolIs(unix.IPPROTO_IPIP)
	}
}

// loadInnerDestination loads the destination address, protocol and port of the packet inside a wrapped packet.
// The port is right only if the inner packet has no IP options.
func (r directRuleset) loadInnerDestination() nft.Clause {
	var start uint32
	if r.tunnel.GUE {
		start = 8 + 4 // the headers of UDP and GUE
	}
	load := func(into, offset, length uint32) *expr.Payload {
		return &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Offset: start + offset, Len: length}
	}
	return nft.Clause{load(nft.Register, r.DestOffset, r.AddrLen), load(r.WordsAfterAddr(0), r.ProtocolOffset, 1), load(r.WordsAfterAddr(1), r.HeaderLen+2, 2)}
}

func notFromNode(f nft.Family) nft.Clause {
	nodes := Nodes.Lookup()
	nodes.Invert = true
	return nft.Clause{f.LoadAddr(f.SourceOffset), nodes}
}

// sendWrapped adds the chains for the packets that IPVS has wrapped in a tunnel header. They keep such a packet from being
// masqueraded, and give it a source address that other nodes accept.
func (r directRuleset) sendWrapped() {
	send := r.Chain("tunnel-send")
	// A packet that IPVS has wrapped has no conntrack state yet. A packet with a state is a GUE packet that a client made
	// itself and sent through some Service, so it is dropped.
	send.Add(nft.CtState(nft.EstablishedOrRelated|nft.NewOrUntracked), r.DropAs(netfilter.DirectReturn))
	send.Add(nft.Notrack, r.ClearMasqueradeMark())
	send.Add(nft.PriorityIs(newDirectFlow), nft.ChangePriority(0)) // an overlay's outer packet would inherit this priority
	if source := r.tunnel.Source; source.IsValid() {
		send.Add(notFromNode(r.Family), r.SetAddr(r.SourceOffset, source, nft.IPChecksum))
	}

	inner := r.loadInnerDestination()
	wrapped := r.Chain("tunnel-wrapped-here")
	wrapped.Add(inner, nft.Clause{Frontends.Lookup()}, sentSet(r.Family).Update(inner), nft.GoTo(send.Name))
	wrapped.Add(sentSet(r.Family).Has(inner), sentSet(r.Family).Update(inner), nft.GoTo(send.Name))
	wrapped.Add(nft.Clause{inner[0], Addresses.Lookup()}, nft.GoTo(send.Name))
	r.BaseChain("tunnel-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, beforeRaw).Add(r.isWrapped(), nft.GoTo(wrapped.Name))
}

// receiveWrapped adds the chains for a wrapped packet from another node, which is addressed to an endpoint on this node.
// They readdress the packet to our tunnel device. The last four bytes of the endpoint's address, its tag, are saved in the packet's priority.
func (r directRuleset) receiveWrapped() {
	end := r.device().Addr()
	endpoint := r.LoadAddr(r.DestOffset)
	endpoint.DestRegister = r.WordsAfterAddr(0)
	pair := nft.Clause{r.loadInnerDestination()[0], endpoint}
	tag := &expr.Payload{DestRegister: nft.Register, Base: expr.PayloadBaseNetworkHeader, Offset: r.DestOffset + r.AddrLen - 4, Len: 4}

	take := r.Chain("tunnel-take")
	take.Add(receivedSet(r.Family).Update(pair))
	take.Add(nft.Clause{tag, nft.SetPriority}, r.SetAddr(r.DestOffset, end, nft.IPChecksum), nft.Notrack)

	receive := r.Chain("tunnel-receive")
	receive.Add(notFromNode(r.Family), nft.Return)
	receive.Add(pair, nft.Clause{TunnelEndpoints.Lookup()}, nft.GoTo(take.Name))
	receive.Add(receivedSet(r.Family).Has(pair), nft.GoTo(take.Name))

	prerouting := r.BaseChain("tunnel-prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, beforeRaw)
	prerouting.Add(r.DestinationIs(end), r.DropAs(netfilter.DirectReturn))
	prerouting.Add(r.isWrapped(), nft.GoTo(receive.Name))

	// Calico drops IP in IP that is not from a node's primary address. The real source has passed rp_filter by now.
	if r.Family == nft.IPv4 && !r.tunnel.GUE && r.tunnel.Source.IsValid() {
		r.BaseChain("tunnel-input", nftables.ChainTypeFilter, nftables.ChainHookInput, beforeRaw).Add(r.DestinationIs(end), r.SetAddr(r.SourceOffset, r.tunnel.Source, nft.IPChecksum))
	}
	toDevice := r.SetAddr(r.SourceOffset, end, nft.IPChecksum)
	if r.tunnel.GUE {
		toDevice = append(toDevice, &expr.Immediate{Register: nft.Register, Data: binary.BigEndian.AppendUint16(nil, ipvs.GUE.Port)}, nft.Overwrite(nft.LoadSourcePort(0)))
	}
	r.BaseChain("tunnel-to-device", nftables.ChainTypeFilter, nftables.ChainHookInput, afterAllInput).Add(r.DestinationIs(end), r.isWrapped(), toDevice)
}

// TunnelUse is what the kernel shows of a family's Tunnel.
type TunnelUse uint8

// NoTunnel means that the table has no tunnel rules. A tunnel is in use while it may still carry a connection.
const (
	NoTunnel TunnelUse = iota
	TunnelIdle
	TunnelInUse
)

// readUse tells whether a family has the tunnel's rules, and whether they have passed a packet within tunnelIdleLimit.
func readUse(kernel *nft.Client, f nft.Family) (TunnelUse, error) {
	exists, setErr := kernel.HasSet(f, netfilter.TableName, sentSet(f).Name)
	sent, sentErr := kernel.DynamicElements(f, netfilter.TableName, sentSet(f))
	received, receivedErr := kernel.DynamicElements(f, netfilter.TableName, receivedSet(f))
	switch err := errors.Join(setErr, sentErr, receivedErr); {
	case err != nil:
		return NoTunnel, fmt.Errorf("read the tunnel's sets in table %s %s: %w", f, netfilter.TableName, err)
	case !exists:
		return NoTunnel, nil
	case len(sent)+len(received) == 0:
		return TunnelIdle, nil
	default:
		return TunnelInUse, nil
	}
}
