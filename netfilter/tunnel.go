package netfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Tunnel says whether one family has the rules for direct server return.
type Tunnel struct {
	On  bool
	GUE bool // in place of IP in IP
	// Source, if valid, is the address by which other nodes know this one.
	Source netip.Addr
}

func (r *ruleset) tunnel() Tunnel {
	if r.family == ipv6 {
		return r.config.Tunnel6
	}
	return r.config.Tunnel4
}

func (r *ruleset) device() ipvs.TunnelDevice { return ipvs.TunnelDevice{IPv6: r.family == ipv6} }

const (
	beforeRaw     = -310 // and after reassembly, at -400
	afterAllInput = 110
)

// A connection outlives its Service's annotation, and its endpoint's place in a slice. So the rules note what
// they have passed, and go on with it until it has been idle for as long as IPVS keeps a connection.
const tunnelIdleLimit = 7500 * time.Second

// sent holds the keys of virtual servers, and received the pairs of TunnelEndpoints.
func (f family) sent() dynamicSet {
	return dynamicSet{name: "tunnel-sent", key: f.keyType(), size: 65535, timeout: tunnelIdleLimit}
}

func (f family) received() dynamicSet {
	return dynamicSet{name: "tunnel-received", key: f.set(TunnelEndpoints).KeyType, size: 65535, timeout: tunnelIdleLimit}
}

func (r *ruleset) isWrapped() clause {
	switch {
	case r.tunnel().GUE:
		return append(protocolIs(ipvs.UDP), portIs(ipvs.GUE.Port)...)
	case r.family == ipv6:
		return protocolIs(unix.IPPROTO_IPV6)
	default:
		return protocolIs(unix.IPPROTO_IPIP)
	}
}

// loadInnerDestination is loadDestination for the packet inside. The port is right only if that has no IP options.
func (r *ruleset) loadInnerDestination() clause {
	var start uint32
	if r.tunnel().GUE {
		start = 8 + 4 // the headers of UDP and GUE
	}
	load := func(into, offset, length uint32) *expr.Payload {
		return &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Offset: start + offset, Len: length}
	}
	return clause{load(register, r.destOffset, r.addrLen), load(r.wordsAfterAddr(0), r.protocolOffset, 1), load(r.wordsAfterAddr(1), r.headerLen+2, 2)}
}

func (f family) notFromNode() clause {
	nodes := lookup(Nodes)
	nodes.Invert = true
	return clause{f.loadAddr(f.sourceOffset), nodes}
}

// sendWrapped keeps what IPVS has wrapped from being masqueraded, and gives it a source that other nodes accept.
func (r *ruleset) sendWrapped() {
	send := r.chain("tunnel-send")
	// What IPVS has wrapped has no conntrack entry yet. A client's own GUE, sent through some Service, has.
	send.add(ctState(establishedOrRelated|newOrUntracked), drop)
	send.add(notrack, r.clearMark())
	send.add(priorityIs(newDirectFlow), changePriority(0)) // an overlay's packet would inherit it
	if source := r.tunnel().Source; source.IsValid() {
		send.add(r.notFromNode(), r.setAddr(r.sourceOffset, source))
	}

	inner := r.loadInnerDestination()
	wrapped := r.chain("tunnel-wrapped-here")
	wrapped.add(inner, clause{lookup(Direct)}, r.sent().update(inner), goTo(send.name))
	wrapped.add(r.sent().has(inner), r.sent().update(inner), goTo(send.name))
	wrapped.add(clause{inner[0], lookup(DirectAddrs)}, goTo(send.name))
	r.base("tunnel-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, beforeRaw).add(r.isWrapped(), goTo(wrapped.name))
}

// receiveWrapped takes a packet that is addressed to an endpoint, and gives it to our device. Its priority keeps the endpoint's tag.
func (r *ruleset) receiveWrapped() {
	end := r.device().Addr()
	endpoint := r.loadAddr(r.destOffset)
	endpoint.DestRegister = r.wordsAfterAddr(0)
	pair := clause{r.loadInnerDestination()[0], endpoint}
	tag := &expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: r.destOffset + r.addrLen - 4, Len: 4}

	take := r.chain("tunnel-take")
	take.add(r.received().update(pair))
	take.add(clause{tag, setPriority}, r.setAddr(r.destOffset, end), notrack)

	receive := r.chain("tunnel-receive")
	receive.add(r.notFromNode(), returnVerdict)
	receive.add(pair, clause{lookup(TunnelEndpoints)}, goTo(take.name))
	receive.add(r.received().has(pair), goTo(take.name))

	prerouting := r.base("tunnel-prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, beforeRaw)
	prerouting.add(r.destinationIs(end), drop)
	prerouting.add(r.isWrapped(), goTo(receive.name))

	// Calico drops IP in IP that is not from a node's primary address. The real source has passed rp_filter by now.
	if t := r.tunnel(); r.family == ipv4 && !t.GUE && t.Source.IsValid() {
		r.base("tunnel-input", nftables.ChainTypeFilter, nftables.ChainHookInput, beforeRaw).add(r.destinationIs(end), r.setAddr(r.sourceOffset, t.Source))
	}
	toDevice := r.setAddr(r.sourceOffset, end)
	if r.tunnel().GUE {
		toDevice = append(toDevice, &expr.Immediate{Register: register, Data: binary.BigEndian.AppendUint16(nil, ipvs.GUE.Port)}, overwrite(loadSourcePort(0)))
	}
	r.base("tunnel-to-device", nftables.ChainTypeFilter, nftables.ChainHookInput, afterAllInput).add(r.destinationIs(end), r.isWrapped(), toDevice)
}

// TunnelUse is what the kernel shows of a family's Tunnel.
type TunnelUse uint8

// A tunnel is in use while it may still carry a connection.
const (
	NoTunnel TunnelUse = iota
	TunnelIdle
	TunnelInUse
)

// TunnelUse reads the sets that the rules write to.
func (c *Client) TunnelUse(withIPv6 bool) (TunnelUse, error) {
	f := familyFor(withIPv6)
	set, setErr := query(c, f, unix.NFT_MSG_GETSET, 0, func(b *nlsock.Batch) {
		b.String(unix.NFTA_SET_TABLE, tableName)
		b.String(unix.NFTA_SET_NAME, f.sent().name)
	}, func(attrs []byte) []byte { return attrs })
	sent, sentErr := c.dynamicElements(f, tableName, f.sent())
	received, receivedErr := c.dynamicElements(f, tableName, f.received())
	switch err := errors.Join(setErr, sentErr, receivedErr); {
	case err != nil:
		return NoTunnel, fmt.Errorf("read the tunnel's sets in table %s %s: %w", f, tableName, err)
	case set == nil:
		return NoTunnel, nil
	case len(sent)+len(received) == 0:
		return TunnelIdle, nil
	default:
		return TunnelInUse, nil
	}
}
