package rules

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// This file reads the ruleset. It decodes only the few attributes that we act
// on, so that no expression in a neighbour's rule can make a read fail.

type foundChain struct {
	table, name string
	hook        hook
	raw         []byte // all attributes; kept for our own table only
}

type foundRule struct {
	chain  string
	handle uint64
	target string // the chain that it jumps or goes to, if any
	exprs  []byte
}

// query sends one request and decodes each reply. What does not exist is an empty result.
func query[T any](c *Client, f family, msg, flags uint16, attrs func(*nlsock.Batch), decode func([]byte) []T) ([]T, error) {
	var request nlsock.Batch
	request.BeginNetfilter(unix.NFNL_SUBSYS_NFTABLES, msg, flags, byte(f.nft))
	attrs(&request)
	var found []T
	err := nlsock.Retry(func() error {
		found = nil
		return c.reader.Query(&request, func(_ uint16, payload []byte) error {
			found = append(found, decode(nlsock.NetfilterAttrs(payload))...)
			return nil
		})
	})
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return found, err
}

// tableFlags returns the four bytes of a table's flags, or nothing if there is no such table.
func (c *Client) tableFlags(f family, table string) ([]byte, error) {
	return query(c, f, unix.NFT_MSG_GETTABLE, 0,
		func(b *nlsock.Batch) { b.String(unix.NFTA_TABLE_NAME, table) },
		func(attrs []byte) []byte { return nlsock.Find(attrs, unix.NFTA_TABLE_FLAGS) })
}

// chains lists the chains of all of a family's tables.
func (c *Client) chains(f family) ([]foundChain, error) {
	return query(c, f, unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP, func(*nlsock.Batch) {},
		func(attrs []byte) []foundChain { return []foundChain{decodeChain(attrs)} })
}

func decodeChain(attrs []byte) foundChain {
	found := foundChain{
		table: nlsock.String(nlsock.Find(attrs, unix.NFTA_CHAIN_TABLE)),
		name:  nlsock.String(nlsock.Find(attrs, unix.NFTA_CHAIN_NAME)),
	}
	if at := nlsock.Find(attrs, unix.NFTA_CHAIN_HOOK); at != nil {
		found.hook = hook{
			kind:     nftables.ChainType(nlsock.String(nlsock.Find(attrs, unix.NFTA_CHAIN_TYPE))),
			number:   nftables.ChainHook(bigUint(nlsock.Find(at, unix.NFTA_HOOK_HOOKNUM))),
			priority: nftables.ChainPriority(bigUint(nlsock.Find(at, unix.NFTA_HOOK_PRIORITY))),
		}
	}
	if found.table == tableName {
		found.raw = slices.Clone(attrs)
	}
	return found
}

// rules lists the rules of one chain or, if chain is empty, of the whole table.
func (c *Client) rules(f family, table, chain string) ([]foundRule, error) {
	return query(c, f, unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP,
		func(b *nlsock.Batch) {
			b.String(unix.NFTA_RULE_TABLE, table)
			if chain != "" {
				b.String(unix.NFTA_RULE_CHAIN, chain)
			}
		},
		func(attrs []byte) []foundRule { return []foundRule{decodeRule(attrs)} })
}

func decodeRule(attrs []byte) foundRule {
	found := foundRule{
		chain:  nlsock.String(nlsock.Find(attrs, unix.NFTA_RULE_CHAIN)),
		handle: bigUint(nlsock.Find(attrs, unix.NFTA_RULE_HANDLE)),
		exprs:  slices.Clone(nlsock.Find(attrs, unix.NFTA_RULE_EXPRESSIONS)),
	}
	for _, expression := range nlsock.Attrs(found.exprs) {
		if nlsock.String(nlsock.Find(expression, unix.NFTA_EXPR_NAME)) == "immediate" {
			found.target = nlsock.String(findPath(expression,
				unix.NFTA_EXPR_DATA, unix.NFTA_IMMEDIATE_DATA, unix.NFTA_DATA_VERDICT, unix.NFTA_VERDICT_CHAIN))
		}
	}
	return found
}

// jumps lists the rules of a chain that lead to target.
func (c *Client) jumps(f family, table, chain, target string) ([]foundRule, error) {
	rules, err := c.rules(f, table, chain)
	return slices.DeleteFunc(rules, func(rule foundRule) bool { return rule.target != target }), err
}

func (c *Client) setElements(f family, set Set) ([]Element, error) {
	return query(c, f, unix.NFT_MSG_GETSETELEM, unix.NLM_F_DUMP,
		func(b *nlsock.Batch) {
			b.String(unix.NFTA_SET_ELEM_LIST_TABLE, tableName)
			b.String(unix.NFTA_SET_ELEM_LIST_SET, set.String())
		},
		func(attrs []byte) []Element { return f.decodeElements(set, attrs) })
}

func (f family) decodeElements(set Set, attrs []byte) []Element {
	var elements []Element
	for _, item := range nlsock.Attrs(nlsock.Find(attrs, unix.NFTA_SET_ELEM_LIST_ELEMENTS)) {
		element, ok := f.decode(set, nftables.SetElement{
			Key: findPath(item, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE),
			Val: findPath(item, unix.NFTA_SET_ELEM_DATA, unix.NFTA_DATA_VALUE),
		})
		if ok {
			elements = append(elements, element)
		}
	}
	return elements
}

// findPath follows nested attributes.
func findPath(attrs []byte, path ...uint16) []byte {
	for _, attr := range path {
		attrs = nlsock.Find(attrs, attr)
	}
	return attrs
}

// bigUint decodes an integer of 32 or 64 bits in network byte order.
func bigUint(b []byte) uint64 {
	switch len(b) {
	case 4:
		return uint64(binary.BigEndian.Uint32(b))
	case 8:
		return binary.BigEndian.Uint64(b)
	default:
		return 0
	}
}
