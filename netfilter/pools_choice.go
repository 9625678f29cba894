package netfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// A frontend with pools has a chain of its own, because a counter that draws in turn belongs to a rule (nft_ng_inc_gen).
// That chain is the value of the frontend's element in a verdict map. It is written, listed and deleted with the element.
// It is not part of the fixed rules: Install leaves it alone, and Status does not look at it.

// Draw gives one in OneIn of the connections that come to it to the pool with Mark. The others go on to the next Draw.
type Draw struct{ OneIn, Mark uint32 }

// PoolChoice is the content of a frontend's chain. It is comparable, so that it can be part of an Element.
type PoolChoice struct {
	draws string // each Draw as two big-endian numbers
	// ByClient draws by a hash of the source address. Otherwise each Draw counts the packets.
	ByClient bool
	// FirstPacketsOnly counts only the first packet of each flow. The other packets get the pool of the last Draw.
	FirstPacketsOnly bool
	// TargetPort, unless it is 0, limits the chain to packets with that destination port.
	TargetPort uint16
}

// NewPoolChoice returns a PoolChoice with these draws. The last must have OneIn 1.
func NewPoolChoice(draws ...Draw) PoolChoice {
	var encoded []byte
	for _, draw := range draws {
		encoded = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(encoded, draw.OneIn), draw.Mark)
	}
	return PoolChoice{draws: string(encoded)}
}

// Draws returns the draws, in order.
func (c PoolChoice) Draws() (draws []Draw) {
	for pair := range slices.Chunk([]byte(c.draws), 8) {
		draws = append(draws, Draw{OneIn: binary.BigEndian.Uint32(pair), Mark: binary.BigEndian.Uint32(pair[4:])})
	}
	return draws
}

// Equal reports whether two choices are the same.
func (c PoolChoice) Equal(other PoolChoice) bool { return c == other }

func (c PoolChoice) String() string {
	var texts []string
	for _, draw := range c.Draws() {
		if draw.OneIn > 1 {
			texts = append(texts, fmt.Sprintf("1 in %d to FWM %d", draw.OneIn, draw.Mark))
		} else {
			texts = append(texts, fmt.Sprint("FWM ", draw.Mark))
		}
	}
	return strings.Join(texts, ", else ")
}

// rules returns the rules of the chain. decodePoolChoice is the inverse.
func (c PoolChoice) rules(f nft.Family) (rules []nft.Clause) {
	draws := c.Draws()
	if c.TargetPort != 0 {
		otherPort := nft.Clause{nft.LoadPort(nft.Register), nft.Compare(expr.CmpOpNeq, binary.BigEndian.AppendUint16(nil, c.TargetPort))}
		rules = append(rules, slices.Concat(otherPort, nft.Return))
	}
	if c.FirstPacketsOnly {
		rules = append(rules, slices.Concat(nft.CtStatus(nft.StatusConfirmed), borrowMark(draws[len(draws)-1].Mark)))
	}
	for i, draw := range draws {
		rules = append(rules, slices.Concat(c.oneIn(f, draw.OneIn, i), borrowMark(draw.Mark)))
	}
	return rules
}

// oneIn matches one in n packets. position is the place of the Draw in its chain.
//
// A counter matches at a random one of its values. Otherwise every node would give its first connection to the first pool,
// and would do so again after each rewrite of the chain. A hash must be the same on every node, and differ from Draw to Draw.
func (c PoolChoice) oneIn(f nft.Family, n uint32, position int) nft.Clause {
	switch {
	case n == 1:
		return nil
	case c.ByClient:
		hash := &expr.Hash{Type: expr.HashTypeJenkins, SourceRegister: nft.Register, DestRegister: nft.Register, Length: f.AddrLen, Modulus: n, Seed: uint32(position + 1)}
		return nft.Clause{f.LoadAddr(f.SourceOffset), hash, nft.Compare(expr.CmpOpEq, nft.Native32(0))}
	default:
		counter := &expr.Numgen{Type: unix.NFT_NG_INCREMENTAL, Register: nft.Register, Modulus: n}
		return nft.Clause{counter, nft.Compare(expr.CmpOpEq, nft.Native32(rand.N(n)))}
	}
}

// borrowMark saves the packet's mark in its priority, gives it a pool's mark, and ends the base chain.
func borrowMark(mark uint32) nft.Clause {
	return append(nft.Clause{nft.LoadMark, nft.SetPriority, &expr.Immediate{Register: nft.Register, Data: nft.Native32(mark)}, nft.SetMark}, nft.Accept...)
}

// decodePoolChoice reads a chain back. A rule that we have not written becomes a Draw that no plan has, so the chain is written again.
func decodePoolChoice(rules []nft.ListedRule) PoolChoice {
	var found PoolChoice
	var draws []Draw
	for _, rule := range rules {
		var names []string
		var draw Draw
		var compared []byte
		for _, e := range rule.Expressions() {
			names = append(names, e.Name)
			switch e.Name {
			case "numgen":
				draw.OneIn = uint32(nlsock.BigUint(nlsock.Find(e.Data, unix.NFTA_NG_MODULUS)))
			case "hash":
				draw.OneIn = uint32(nlsock.BigUint(nlsock.Find(e.Data, unix.NFTA_HASH_MODULUS)))
			case "cmp":
				compared = nft.FindPath(e.Data, unix.NFTA_CMP_DATA, unix.NFTA_DATA_VALUE)
			case "immediate":
				draw.Mark |= nlsock.Uint32(nft.FindPath(e.Data, unix.NFTA_IMMEDIATE_DATA, unix.NFTA_DATA_VALUE))
			}
		}
		const borrow = "meta meta immediate meta immediate"
		switch strings.Join(names, " ") {
		case "payload cmp immediate":
			found.TargetPort = nlsock.BigUint16(compared)
		case "ct bitwise cmp " + borrow:
			found.FirstPacketsOnly = true
		case "payload hash cmp " + borrow:
			found.ByClient = true
			draws = append(draws, draw)
		case "numgen cmp " + borrow:
			draws = append(draws, draw)
		case borrow:
			draws = append(draws, Draw{OneIn: 1, Mark: draw.Mark})
		default:
			draws = append(draws, Draw{})
		}
	}
	found.draws = NewPoolChoice(draws...).draws
	return found
}

// choiceLayout is the layout of a verdict map from a frontend to its chain.
type choiceLayout struct{}

// choiceChainName names the chain of a frontend, as in "choose-pool/10.96.0.1/tcp/80". nft takes no colon in a name.
func choiceChainName(set Set, key ipvs.Key) string {
	return fmt.Sprintf("%s/%s/%s/%d", set, strings.ReplaceAll(key.Addr.Addr().String(), ":", "_"), strings.ToLower(key.Protocol.String()), key.Addr.Port())
}

// setOfChain returns the name of the map to whose element a chain belongs. It reports false for a chain of the fixed rules.
func setOfChain(chain string) (set string, ok bool) {
	set, _, ok = strings.Cut(chain, "/")
	return set, ok
}

func (choiceLayout) define(set *nftables.Set, _ nft.Family) {
	set.IsMap = true
	set.DataType = nftables.TypeVerdict
}

func (choiceLayout) encode(e Element) []nftables.SetElement {
	return []nftables.SetElement{{Key: encodeKey(e.Key), VerdictData: &expr.Verdict{Kind: expr.VerdictJump, Chain: choiceChainName(e.Set, e.Key)}}}
}

func (choiceLayout) list(kernel *nft.Client, f nft.Family, set Set) ([]Element, error) {
	elements, err := listItems(kernel, f, set, func(item []byte) (Element, bool) {
		key, ok := DecodeKey(f, nft.FindPath(item, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE))
		return Element{Set: set, Key: key}, ok
	})
	if err != nil || len(elements) == 0 {
		return nil, err
	}
	rules, err := kernel.Rules(f, TableName, "")
	byChain := map[string][]nft.ListedRule{}
	for _, rule := range rules {
		byChain[rule.Chain] = append(byChain[rule.Chain], rule)
	}
	for i, e := range elements {
		elements[i].Choice = decodePoolChoice(byChain[choiceChainName(set, e.Key)])
	}
	return elements, err
}

func (l choiceLayout) add(_ *nft.Client, f nft.Family, set Set, elements []Element) error {
	table := f.Table(TableName)
	return nft.Transact(func(conn *nftables.Conn) error {
		for _, e := range elements {
			name := choiceChainName(set, e.Key)
			conn.FlushChain(conn.AddChain(&nftables.Chain{Table: table, Name: name}))
			nft.QueueChains(conn, table, []*nft.Chain{{Name: name, Rules: e.Choice.rules(f)}})
			if err := conn.SetAddElements(set.definition(f), l.encode(e)); err != nil {
				return err
			}
		}
		return nil
	})
}

// remove keeps the chain of a frontend that has another PoolChoice by now.
func (l choiceLayout) remove(kernel *nft.Client, f nft.Family, set Set, elements []Element) error {
	err := nft.Transact(func(conn *nftables.Conn) error {
		for _, e := range elements {
			chain := &nftables.Chain{Table: f.Table(TableName), Name: choiceChainName(set, e.Key)}
			rules, err := kernel.Rules(f, TableName, chain.Name)
			if err != nil {
				return err
			}
			if decodePoolChoice(rules) != e.Choice {
				continue
			}
			// Deleting a missing element would fail the whole transaction, so add it first.
			conn.AddChain(chain)
			if err := errors.Join(conn.SetAddElements(set.definition(f), l.encode(e)), deleteKeys(conn, set.definition(f), l.encode(e))); err != nil {
				return err
			}
			conn.FlushChain(chain)
			conn.DelChain(chain)
		}
		return nil
	})
	if errors.Is(err, unix.ENOENT) {
		return nil // the map is gone
	}
	return err
}
