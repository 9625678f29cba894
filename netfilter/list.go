package netfilter

import (
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// This file reads the ruleset. It decodes only the few attributes that we act
// on, so that no expression in a neighbour's rule can make a read fail.
//
// The kernel calls a dump interrupted after any commit, to whatever table, so a
// long one never ends cleanly on a busy node. But it resumes a dump by position,
// and misses or repeats an item only if the dumped list itself has changed. So
// we ask by name where we can, and else for the shortest list there is.

type chainID struct{ table, name string }

type foundChain struct {
	table, name string
	hook        hook
	drops       bool   // by its policy
	use         uint64 // how many rules it holds, and how many lead to it
	raw         []byte // all attributes; kept for our own table only
}

func (c foundChain) id() chainID { return chainID{c.table, c.name} }

type foundRule struct {
	chain  string
	handle uint64
	target string // the chain that it jumps or goes to, if any
	exprs  []byte
	// userData holds its comment, if nft wrote that.
	userData []byte
}

// maxDumps bounds how often one list is read for the sake of a complete result.
const maxDumps = 4

// query sends one request and decodes each reply. What does not exist is an
// empty result. An interrupted dump is repeated until two are equally long; of
// a list that keeps changing, the last is as good as any.
func query[T any](c *Client, f family, msg, flags uint16, attrs func(*nlsock.Batch), decode func([]byte) []T) ([]T, error) {
	for attempt, last := 1, -1; ; attempt++ {
		found, interrupted, err := queryOnce(c, f, msg, flags, attrs, decode)
		if err != nil || !interrupted || len(found) == last || attempt == maxDumps {
			return found, err
		}
		last = len(found)
	}
}

func queryOnce[T any](c *Client, f family, msg, flags uint16, attrs func(*nlsock.Batch), decode func([]byte) []T) (found []T, interrupted bool, err error) {
	request := nlsock.Batch{Interrupted: &interrupted}
	request.BeginNetfilter(unix.NFNL_SUBSYS_NFTABLES, msg, flags, byte(f.nft))
	attrs(&request)
	err = c.reader.Query(&request, func(_ uint16, payload []byte) error {
		found = append(found, decode(nlsock.NetfilterAttrs(payload))...)
		return nil
	})
	if errors.Is(err, unix.ENOENT) {
		return nil, false, nil
	}
	return found, interrupted, err
}

// tableAttrs returns a table's attributes, or nothing if there is no such table.
func (c *Client) tableAttrs(f family, table string) ([]byte, error) {
	return query(c, f, unix.NFT_MSG_GETTABLE, 0,
		func(b *nlsock.Batch) { b.String(unix.NFTA_TABLE_NAME, table) },
		func(attrs []byte) []byte { return attrs })
}

// foundTable is our own table, but for the elements of its sets.
type foundTable struct {
	flags  []byte
	chains []foundChain // by name
	rules  []foundRule
	sets   []string
}

// readTable reads our table. The kernel cannot dump one table's chains, but
// the rules name nearly all, and the table counts its chains and sets.
func (c *Client) readTable(f family) (foundTable, error) {
	attrs, attrsErr := c.tableAttrs(f, tableName)
	rules, rulesErr := c.rules(f, tableName, "")
	sets, setsErr := query(c, f, unix.NFT_MSG_GETSET, unix.NLM_F_DUMP,
		func(b *nlsock.Batch) { b.String(unix.NFTA_SET_TABLE, tableName) },
		func(attrs []byte) []string { return []string{nlsock.String(nlsock.Find(attrs, unix.NFTA_SET_NAME))} })
	if err := cmp.Or(attrsErr, rulesErr, setsErr); err != nil {
		return foundTable{}, err
	}
	names := map[string]bool{}
	for _, rule := range rules {
		names[rule.chain] = true
		names[cmp.Or(rule.target, rule.chain)] = true
	}
	use := bigUint(nlsock.Find(attrs, unix.NFTA_TABLE_USE))
	for dumps := 0; uint64(len(names)+len(sets)) < use && dumps < maxDumps; dumps++ {
		all, err := c.allChains(f)
		if err != nil {
			return foundTable{}, err
		}
		for _, chain := range all {
			if chain.table == tableName {
				names[chain.name] = true
			}
		}
	}
	var ids []chainID
	for _, name := range slices.Sorted(maps.Keys(names)) {
		ids = append(ids, chainID{tableName, name})
	}
	chains, err := c.namedChains(f, ids)
	return foundTable{nlsock.Find(attrs, unix.NFTA_TABLE_FLAGS), chains, rules, sets}, err
}

// namedChains returns those of the chains that exist.
func (c *Client) namedChains(f family, ids []chainID) ([]foundChain, error) {
	var chains []foundChain
	for _, id := range ids {
		found, err := query(c, f, unix.NFT_MSG_GETCHAIN, 0,
			func(b *nlsock.Batch) {
				b.String(unix.NFTA_CHAIN_TABLE, id.table)
				b.String(unix.NFTA_CHAIN_NAME, id.name)
			},
			func(attrs []byte) []foundChain { return []foundChain{decodeChain(attrs)} })
		if err != nil {
			return nil, err
		}
		chains = append(chains, found...)
	}
	return chains, nil
}

// allChains lists the chains of all of a family's tables. Beside a neighbour
// that adds or deletes chains, it may miss or repeat a few.
func (c *Client) allChains(f family) ([]foundChain, error) {
	chains, _, err := queryOnce(c, f, unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP, func(*nlsock.Batch) {},
		func(attrs []byte) []foundChain { return []foundChain{decodeChain(attrs)} })
	return chains, err
}

func decodeChain(attrs []byte) foundChain {
	found := foundChain{
		table: nlsock.String(nlsock.Find(attrs, unix.NFTA_CHAIN_TABLE)),
		name:  nlsock.String(nlsock.Find(attrs, unix.NFTA_CHAIN_NAME)),
		use:   bigUint(nlsock.Find(attrs, unix.NFTA_CHAIN_USE)),
	}
	if at := nlsock.Find(attrs, unix.NFTA_CHAIN_HOOK); at != nil {
		found.hook = hook{
			kind:     nftables.ChainType(nlsock.String(nlsock.Find(attrs, unix.NFTA_CHAIN_TYPE))),
			number:   nftables.ChainHook(bigUint(nlsock.Find(at, unix.NFTA_HOOK_HOOKNUM))),
			priority: nftables.ChainPriority(bigUint(nlsock.Find(at, unix.NFTA_HOOK_PRIORITY))),
		}
	}
	if policy := nlsock.Find(attrs, unix.NFTA_CHAIN_POLICY); policy != nil {
		found.drops = bigUint(policy) == uint64(nftables.ChainPolicyDrop)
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
	found.userData = slices.Clone(nlsock.Find(attrs, unix.NFTA_RULE_USERDATA))
	for _, expression := range nlsock.Attrs(found.exprs) {
		if nlsock.String(nlsock.Find(expression, unix.NFTA_EXPR_NAME)) == "immediate" {
			found.target = nlsock.String(findPath(expression,
				unix.NFTA_EXPR_DATA, unix.NFTA_IMMEDIATE_DATA, unix.NFTA_DATA_VERDICT, unix.NFTA_VERDICT_CHAIN))
		}
	}
	return found
}

func (c *Client) setElements(f family, set Set) ([]Element, error) {
	return query(c, f, unix.NFT_MSG_GETSETELEM, unix.NLM_F_DUMP, setNamed(tableName, set.String()),
		func(attrs []byte) []Element { return f.decodeElements(set, attrs) })
}

func setNamed(table, set string) func(*nlsock.Batch) {
	return func(b *nlsock.Batch) {
		b.String(unix.NFTA_SET_ELEM_LIST_TABLE, table)
		b.String(unix.NFTA_SET_ELEM_LIST_SET, set)
	}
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
