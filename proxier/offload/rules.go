package offload

import (
	"encoding/binary"
	"math"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Frontends holds the frontends whose long flows are offloaded.
var Frontends = netfilter.DeclareSet(45, netfilter.SetSpec{Name: "offloaded", Key: netfilter.FrontendKey})

// offloadPriority is the priority by which our main table points a packet out to the Table.
// It is a traffic class with the major number 0xffff, which the kernel reserves, so no queue uses it.
const offloadPriority = 0xffff4f66

// The priorities of the two chains in the forward hook: the main table's, and the Table's. They come after all neighbours' chains.
const (
	pointOutInForward = math.MaxInt32 - 1
	offloadInForward  = math.MaxInt32
)

// statusOffload is IPS_OFFLOAD: a flowtable has the flow.
const statusOffload = 1 << 14

// isLong matches a flow that has had more than plan.OffloadAfter packets, in both directions together.
// Loading this clause has the kernel turn on nf_conntrack_acct (nft_ct_get_init).
var isLong = nft.Clause{
	&expr.Ct{Key: expr.CtKeyPKTS, Register: nft.Register},
	&expr.Byteorder{Op: expr.ByteorderHton, SourceRegister: nft.Register, DestRegister: nft.Register, Len: 8, Size: 8},
	nft.Compare(expr.CmpOpGt, binary.BigEndian.AppendUint64(nil, plan.OffloadAfter)),
}

// rules is the feature's netfilter.Extension. It says which IP families have the rules.
type rules plan.PerFamily[bool]

func (all rules) isOn(f nft.Family) bool { return *(*plan.PerFamily[bool])(&all).Of(f == nft.IPv6) }

func (all rules) Needs(f nft.Family) netfilter.Needs {
	if !all.isOn(f) {
		return netfilter.Needs{}
	}
	return netfilter.Needs{Sets: []netfilter.Set{Frontends}}
}

func (all rules) AddChains(r *netfilter.Ruleset) {
	if all.isOn(r.Family) {
		r.BaseChain("offload-forward", nftables.ChainTypeFilter, nftables.ChainHookForward, pointOutInForward).
			Add(isLong, nft.LacksStatus(statusOffload), nft.CtState(expr.CtStateBitESTABLISHED), r.TranslatedFrom(Frontends), nft.ChangePriority(offloadPriority))
	}
}

func (rules) AddRules(*netfilter.Ruleset, netfilter.Place, *nft.Chain) {}
