package netfilter

import (
	"fmt"
	"time"

	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// A new connection that IPVS forwards puts its endpoint in the set "unanswered", and the
// first reply to any connection takes it out. So a healthy node has next to nothing to read.

func (f family) unanswered() dynamicSet {
	return dynamicSet{name: "unanswered", key: f.keyType(), size: 8192, timeout: 5 * time.Second}
}

// answered keeps an endpoint out of unanswered for a moment. A deleted element
// holds its place until the kernel collects it, so a busy endpoint would fill that set.
func (f family) answered() dynamicSet {
	return dynamicSet{name: "answered", key: f.keyType(), size: 65535, timeout: 200 * time.Millisecond}
}

func (f family) unansweredSets() []dynamicSet { return []dynamicSet{f.unanswered(), f.answered()} }

// forwardedByIPVS is the xtables match "ipvs" with only XT_IPVS_IPVS_PROPERTY, which looks up no connection.
var forwardedByIPVS = func() clause {
	const size, bitmaskOffset, property = 40, 39, 1 // of struct xt_ipvs_mtinfo
	info := make([]byte, size)
	info[bitmaskOffset] = property
	return xtMatch("ipvs", 0, info)
}()

var isReply = clause{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: register}, compare(expr.CmpOpEq, []byte{1})}

// noteUnanswered takes a nat chain after IPVS, which sees only a connection's first packet.
func (r *ruleset) noteUnanswered(postrouting *chain) {
	if r.config.NoteUnanswered {
		postrouting.add(forwardedByIPVS, r.answered().lacks(r.loadDestination()), r.unanswered().count(r.loadDestination()))
	}
}

// acceptEstablished ends a prerouting chain for the later packets of a connection, and notes
// its first reply. Once the handshake is complete, a packet costs the same as without that.
func (r *ruleset) acceptEstablished(prerouting *chain) {
	if r.config.NoteUnanswered {
		prerouting.add(ctStatus(ipsAssured), accept)
		prerouting.add(isReply, r.unanswered().has(r.loadSource()), r.unanswered().delete(r.loadSource()), r.answered().update(r.loadSource()))
	}
	prerouting.add(ctState(establishedOrRelated), accept)
}

// Unanswered is an endpoint's port that has had new connections, and has answered none since the first.
type Unanswered struct {
	Endpoint    ipvs.Key
	For         time.Duration // a few seconds at most; then the next connection starts it anew
	Connections uint64
}

// Unanswered is empty unless the rules have NoteUnanswered.
func (c *Client) Unanswered() (all []Unanswered, err error) {
	for _, f := range families(true) {
		found, err := c.dynamicElements(f, tableName, f.unanswered())
		if err != nil {
			return nil, fmt.Errorf("list the unanswered endpoints in table %s %s: %w", f, tableName, err)
		}
		for _, element := range found {
			if key, ok := f.decodeKey(element.key); ok {
				all = append(all, Unanswered{Endpoint: key, For: element.age, Connections: element.packets})
			}
		}
	}
	return all, nil
}
