package nft

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// This file reads the ruleset. It decodes only the few attributes that we act on,
// so that no expression in a rule of a neighbour (another program on this node) can make a read fail.
//
// The kernel calls a dump interrupted after any commit to any table, so on a busy node a long dump never ends cleanly.
// But the kernel resumes a dump by position (nf_tables_dump_chains, nf_tables_dump_rules). It therefore misses or repeats an item only
// if the dumped list itself has changed. So we ask by name where we can, and otherwise for the shortest list there is.

// Client lists the kernel's ruleset, and makes the changes that need a list first. It is safe for concurrent use.
// To all its methods, a table, chain or set that does not exist is empty, and no error.
type Client struct{ socket *nlsock.Client }

// NewClient returns a client. It opens its socket at the first use.
func NewClient() *Client { return &Client{socket: nlsock.New(unix.NETLINK_NETFILTER)} }

// Close releases the socket.
func (c *Client) Close() { c.socket.Close() }

// FindMatch fails unless the kernel has a revision of an xtables match. The kernel loads the match's module if it must.
func (c *Client) FindMatch(f Family, name string, revision uint32) error {
	return c.socket.FindMatch(uint8(f.Number), name, revision)
}

// ChainID names a chain within a family.
type ChainID struct{ Table, Name string }

// ListedChain is a chain that is in the kernel.
type ListedChain struct {
	Table, Name string
	Hook        Hook   // zero unless it is a base chain
	Drops       bool   // its policy is drop
	Use         uint64 // the number of its rules, plus the number of rules that lead to it
	Raw         []byte // all its netlink attributes; AllChains leaves this empty
}

// ID returns the chain's table and name.
func (c ListedChain) ID() ChainID { return ChainID{c.Table, c.Name} }

// ListedRule is a rule that is in the kernel.
type ListedRule struct {
	Chain  string
	Handle uint64
	Target string // the chain that it jumps or goes to, if any
	Exprs  []byte // the netlink attributes of its expressions
	// UserData holds its comment, if nft wrote the comment. iptables may write a comment as a match instead.
	UserData []byte
}

// Expression is one expression of a ListedRule.
type Expression struct {
	Name string // such as "cmp" or "lookup"
	Data []byte // its netlink attributes
}

// Expressions splits the rule into its expressions.
func (r ListedRule) Expressions() []Expression {
	var all []Expression
	for _, raw := range nlsock.Attrs(r.Exprs) {
		all = append(all, Expression{nlsock.String(nlsock.Find(raw, unix.NFTA_EXPR_NAME)), nlsock.Find(raw, unix.NFTA_EXPR_DATA)})
	}
	return all
}

// LooksUp reports whether the rule looks a key up in the named set.
func (r ListedRule) LooksUp(set string) bool {
	return slices.ContainsFunc(r.Expressions(), func(e Expression) bool {
		return e.Name == "lookup" && nlsock.String(nlsock.Find(e.Data, unix.NFTA_LOOKUP_SET)) == set
	})
}

// MaxDumps bounds how often one list is read for the sake of a complete result.
const MaxDumps = 4

// query sends one request and decodes each reply. What does not exist gives an empty result.
// An interrupted dump is repeated until two results in a row have the same length. After MaxDumps attempts, the last result is returned.
func query[T any](c *Client, f Family, msg, flags uint16, attrs func(*nlsock.Batch), decode func([]byte) []T) ([]T, error) {
	for attempt, last := 1, -1; ; attempt++ {
		found, interrupted, err := queryOnce(c, f, msg, flags, attrs, decode)
		if err != nil || !interrupted || len(found) == last || attempt == MaxDumps {
			return found, err
		}
		last = len(found)
	}
}

func queryOnce[T any](c *Client, f Family, msg, flags uint16, attrs func(*nlsock.Batch), decode func([]byte) []T) (found []T, interrupted bool, err error) {
	request := nlsock.Batch{Interrupted: &interrupted}
	request.BeginNetfilter(unix.NFNL_SUBSYS_NFTABLES, msg, flags, byte(f.Number))
	attrs(&request)
	err = c.socket.Query(&request, func(_ uint16, payload []byte) error {
		found = append(found, decode(nlsock.NetfilterAttrs(payload))...)
		return nil
	})
	if errors.Is(err, unix.ENOENT) {
		return nil, false, nil
	}
	return found, interrupted, err
}

// ListedTable is a table that may be in the kernel.
type ListedTable struct {
	Exists bool
	Flags  uint32
	Use    uint64 // the number of its chains and sets

	// Only ReadTable fills these.
	Chains []ListedChain // sorted by name
	Rules  []ListedRule
	Sets   []string // their names
}

// Dormant reports whether the table is switched off, so that no packet passes its chains.
func (t ListedTable) Dormant() bool { return t.Flags&unix.NFT_TABLE_F_DORMANT != 0 }

// Table describes a table without listing its content.
func (c *Client) Table(f Family, name string) (ListedTable, error) {
	attrs, err := query(c, f, unix.NFT_MSG_GETTABLE, 0,
		func(b *nlsock.Batch) { b.String(unix.NFTA_TABLE_NAME, name) },
		func(attrs []byte) []byte { return attrs })
	return ListedTable{
		Exists: attrs != nil,
		Flags:  uint32(nlsock.BigUint(nlsock.Find(attrs, unix.NFTA_TABLE_FLAGS))),
		Use:    nlsock.BigUint(nlsock.Find(attrs, unix.NFTA_TABLE_USE)),
	}, err
}

// HasChain reports whether a chain exists.
func (c *Client) HasChain(f Family, id ChainID) (bool, error) {
	chains, err := c.NamedChains(f, []ChainID{id})
	return len(chains) > 0, err
}

// HasSet reports whether a set exists.
func (c *Client) HasSet(f Family, table, set string) (bool, error) {
	attrs, err := query(c, f, unix.NFT_MSG_GETSET, 0,
		func(b *nlsock.Batch) {
			b.String(unix.NFTA_SET_TABLE, table)
			b.String(unix.NFTA_SET_NAME, set)
		},
		func(attrs []byte) []byte { return attrs })
	return attrs != nil, err
}

// ReadTable lists a table's chains, rules and sets, but not the elements of the sets.
//
// The kernel cannot dump the chains of one table (nf_tables_dump_chains), and a neighbour may have thousands.
// So the chains' names are taken from the rules. All chains are dumped only if the table's use count shows that some were not found.
func (c *Client) ReadTable(f Family, name string) (ListedTable, error) {
	table, tableErr := c.Table(f, name)
	rules, rulesErr := c.Rules(f, name, "")
	sets, setsErr := query(c, f, unix.NFT_MSG_GETSET, unix.NLM_F_DUMP,
		func(b *nlsock.Batch) { b.String(unix.NFTA_SET_TABLE, name) },
		func(attrs []byte) []string { return []string{nlsock.String(nlsock.Find(attrs, unix.NFTA_SET_NAME))} })
	if err := cmp.Or(tableErr, rulesErr, setsErr); err != nil {
		return ListedTable{}, err
	}
	names := map[string]bool{}
	for _, rule := range rules {
		names[rule.Chain] = true
		names[cmp.Or(rule.Target, rule.Chain)] = true
	}
	for dumps := 0; uint64(len(names)+len(sets)) < table.Use && dumps < MaxDumps; dumps++ {
		all, err := c.AllChains(f)
		if err != nil {
			return ListedTable{}, err
		}
		for _, chain := range all {
			if chain.Table == name {
				names[chain.Name] = true
			}
		}
	}
	var ids []ChainID
	for _, chainName := range slices.Sorted(maps.Keys(names)) {
		ids = append(ids, ChainID{name, chainName})
	}
	chains, err := c.NamedChains(f, ids)
	table.Chains = chains
	table.Rules = rules
	table.Sets = sets
	return table, err
}

// NamedChains returns those of the chains that exist.
func (c *Client) NamedChains(f Family, ids []ChainID) ([]ListedChain, error) {
	var chains []ListedChain
	for _, id := range ids {
		found, err := query(c, f, unix.NFT_MSG_GETCHAIN, 0,
			func(b *nlsock.Batch) {
				b.String(unix.NFTA_CHAIN_TABLE, id.Table)
				b.String(unix.NFTA_CHAIN_NAME, id.Name)
			},
			func(attrs []byte) []ListedChain {
				listed := decodeChain(attrs)
				listed.Raw = slices.Clone(attrs)
				return []ListedChain{listed}
			})
		if err != nil {
			return nil, err
		}
		chains = append(chains, found...)
	}
	return chains, nil
}

// AllChains lists the chains of all of a family's tables.
// It may miss or repeat a few chains while another program adds or deletes chains.
func (c *Client) AllChains(f Family) ([]ListedChain, error) {
	chains, _, err := queryOnce(c, f, unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP, func(*nlsock.Batch) {},
		func(attrs []byte) []ListedChain { return []ListedChain{decodeChain(attrs)} })
	return chains, err
}

func decodeChain(attrs []byte) ListedChain {
	found := ListedChain{
		Table: nlsock.String(nlsock.Find(attrs, unix.NFTA_CHAIN_TABLE)),
		Name:  nlsock.String(nlsock.Find(attrs, unix.NFTA_CHAIN_NAME)),
		Use:   nlsock.BigUint(nlsock.Find(attrs, unix.NFTA_CHAIN_USE)),
	}
	if at := nlsock.Find(attrs, unix.NFTA_CHAIN_HOOK); at != nil {
		found.Hook = Hook{
			Type:     nftables.ChainType(nlsock.String(nlsock.Find(attrs, unix.NFTA_CHAIN_TYPE))),
			Number:   nftables.ChainHook(nlsock.BigUint(nlsock.Find(at, unix.NFTA_HOOK_HOOKNUM))),
			Priority: nftables.ChainPriority(nlsock.BigUint(nlsock.Find(at, unix.NFTA_HOOK_PRIORITY))),
		}
	}
	if policy := nlsock.Find(attrs, unix.NFTA_CHAIN_POLICY); policy != nil {
		found.Drops = nlsock.BigUint(policy) == uint64(nftables.ChainPolicyDrop)
	}
	return found
}

// Rules lists the rules of one chain or, if chain is empty, of the whole table.
func (c *Client) Rules(f Family, table, chain string) ([]ListedRule, error) {
	return query(c, f, unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP,
		func(b *nlsock.Batch) {
			b.String(unix.NFTA_RULE_TABLE, table)
			if chain != "" {
				b.String(unix.NFTA_RULE_CHAIN, chain)
			}
		},
		func(attrs []byte) []ListedRule { return []ListedRule{DecodeRule(attrs)} })
}

// DecodeRule decodes the attributes of a listed rule, or of a notification about a rule. The result shares no memory with attrs.
func DecodeRule(attrs []byte) ListedRule {
	found := ListedRule{
		Chain:  nlsock.String(nlsock.Find(attrs, unix.NFTA_RULE_CHAIN)),
		Handle: nlsock.BigUint(nlsock.Find(attrs, unix.NFTA_RULE_HANDLE)),
		Exprs:  slices.Clone(nlsock.Find(attrs, unix.NFTA_RULE_EXPRESSIONS)),
	}
	found.UserData = slices.Clone(nlsock.Find(attrs, unix.NFTA_RULE_USERDATA))
	for _, expression := range nlsock.Attrs(found.Exprs) {
		if nlsock.String(nlsock.Find(expression, unix.NFTA_EXPR_NAME)) == "immediate" {
			found.Target = nlsock.String(FindPath(expression,
				unix.NFTA_EXPR_DATA, unix.NFTA_IMMEDIATE_DATA, unix.NFTA_DATA_VERDICT, unix.NFTA_VERDICT_CHAIN))
		}
	}
	return found
}

// ListElements lists a set. decode gets the attributes of each message, which hold NFTA_SET_ELEM_LIST_ELEMENTS, and must not keep them.
func ListElements[T any](c *Client, f Family, table, set string, decode func(attrs []byte) []T) ([]T, error) {
	return query(c, f, unix.NFT_MSG_GETSETELEM, unix.NLM_F_DUMP, setNamed(table, set), decode)
}

func setNamed(table, set string) func(*nlsock.Batch) {
	return func(b *nlsock.Batch) {
		b.String(unix.NFTA_SET_ELEM_LIST_TABLE, table)
		b.String(unix.NFTA_SET_ELEM_LIST_SET, set)
	}
}

// FindPath returns the value of a nested netlink attribute, or nil. path names the attributes from the outermost on.
func FindPath(attrs []byte, path ...uint16) []byte {
	for _, attr := range path {
		attrs = nlsock.Find(attrs, attr)
	}
	return attrs
}
