package nft

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

// dumped returns the attributes that put writes.
func dumped(put func(*nlsock.Batch)) []byte {
	var b nlsock.Batch
	b.Begin(0, 0, nil)
	put(&b)
	return b.Payload(0)
}

// nest writes what put writes inside a path of attributes.
func nest(b *nlsock.Batch, put func(), path ...uint16) {
	for _, attr := range path {
		b.Nest(attr)
	}
	put()
	for range path {
		b.End()
	}
}

func FuzzDynamicElementsAreLiveAndOutliveTheirBuffer(f *testing.F) {
	set := DynamicSet{Timeout: 5 * time.Second}
	sample := dumped(func(b *nlsock.Batch) {
		b.Nest(unix.NFTA_SET_ELEM_LIST_ELEMENTS)
		for _, left := range []time.Duration{0, set.Timeout - time.Second} {
			b.Nest(unix.NFTA_LIST_ELEM)
			nest(b, func() { b.Bytes(unix.NFTA_DATA_VALUE, []byte{1, 2, 3, 4}) }, unix.NFTA_SET_ELEM_KEY)
			b.Bytes(unix.NFTA_SET_ELEM_EXPIRATION, binary.BigEndian.AppendUint64(nil, uint64(left.Milliseconds())))
			nest(b, func() { b.Bytes(unix.NFTA_COUNTER_PACKETS, binary.BigEndian.AppendUint64(nil, 7)) }, unix.NFTA_SET_ELEM_EXPR, unix.NFTA_EXPR_DATA)
			b.End()
		}
		b.End()
	})
	if diff := cmp.Diff([]DynamicElement{{Key: []byte{1, 2, 3, 4}, Age: time.Second, Packets: 7}}, set.decode(sample)); diff != "" {
		f.Errorf("the sample (-want +got):\n%s", diff)
	}
	testutil.Seed(f, sample)
	f.Fuzz(func(t *testing.T, attrs []byte) {
		buffer := slices.Clone(attrs)
		got := set.decode(buffer)
		clear(buffer)
		if diff := cmp.Diff(set.decode(attrs), got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
		if slices.ContainsFunc(got, func(e DynamicElement) bool { return e.Age >= set.Timeout }) {
			t.Errorf("an expired element is among %v", got)
		}
	})
}

// The next datagram overwrites the buffer that a chain or a rule was decoded from.
func FuzzChainsAndRulesOutliveTheirBuffer(f *testing.F) {
	chain := dumped(func(b *nlsock.Batch) {
		b.String(unix.NFTA_CHAIN_TABLE, "ipvs-proxy")
		b.String(unix.NFTA_CHAIN_NAME, "masquerade-postrouting")
		b.String(unix.NFTA_CHAIN_TYPE, "nat")
		nest(b, func() {
			b.BigUint32(unix.NFTA_HOOK_HOOKNUM, unix.NF_INET_POST_ROUTING)
			b.BigUint32(unix.NFTA_HOOK_PRIORITY, 90)
		}, unix.NFTA_CHAIN_HOOK)
	})
	rule := dumped(func(b *nlsock.Batch) {
		b.String(unix.NFTA_RULE_CHAIN, "PREROUTING")
		b.Bytes(unix.NFTA_RULE_HANDLE, []byte{0, 0, 0, 0, 0, 0, 0, 9})
		nest(b, func() {
			b.String(unix.NFTA_EXPR_NAME, "immediate")
			nest(b, func() { b.String(unix.NFTA_VERDICT_CHAIN, "KUBE-SERVICES") },
				unix.NFTA_EXPR_DATA, unix.NFTA_IMMEDIATE_DATA, unix.NFTA_DATA_VERDICT)
		}, unix.NFTA_RULE_EXPRESSIONS, unix.NFTA_LIST_ELEM)
	})
	c := decodeChain(chain)
	r := DecodeRule(rule)
	if c.Hook.Priority != 90 || r.Handle != 9 || r.Target != "KUBE-SERVICES" {
		f.Errorf("the samples decode as %+v and %+v", c, r)
	}
	testutil.Seed(f, chain, rule)
	f.Fuzz(func(t *testing.T, attrs []byte) {
		buffer := slices.Clone(attrs)
		chain := decodeChain(buffer)
		rule := DecodeRule(buffer)
		clear(buffer)
		if diff := cmp.Diff(decodeChain(attrs), chain) + cmp.Diff(DecodeRule(attrs), rule); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
}
