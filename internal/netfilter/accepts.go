package netfilter

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"

	"github.com/ipvs-proxy/ipvs-proxy/internal/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// An accept in our table does not overrule a drop in another. So where iptables
// keeps its filter table in nftables, we put the accepts that kube-proxy had
// there, in chains of our own and in a form that iptables can still print.
const (
	iptablesFilter = "filter"
	builtinForward = "FORWARD"
	builtinInput   = "INPUT"
)

func acceptChainName(builtin string) string { return "IPVS-PROXY-" + builtin }

var (
	policyChainIDs = []chainID{{iptablesFilter, clientsChain}, {iptablesFilter, portsChain}}
	// filterChainIDs are all our chains in that table.
	filterChainIDs = append([]chainID{{iptablesFilter, acceptChainName(builtinForward)}, {iptablesFilter, acceptChainName(builtinInput)}}, policyChainIDs...)
)

// The states of a flow, as the conntrack match counts them.
const (
	xtEstablishedOrRelated = 1<<1 | 1<<2 // ESTABLISHED and RELATED
	xtStateSNAT            = 1 << 6
	xtStateDNAT            = 1 << 7
)

// xtConntrack matches a flow in one of the states, and by what edit adds.
func xtConntrack(states uint16, edit func(*xt.ConntrackMtinfo3)) clause {
	info := &xt.ConntrackMtinfo3{}
	info.MatchFlags, info.StateMask = uint16(xt.ConntrackState), states
	if edit != nil {
		edit(info)
	}
	return clause{&expr.Match{Name: "conntrack", Rev: 3, Info: info}}
}

// acceptChains returns our chain for each built-in one.
func (r *ruleset) acceptChains() map[string]*chain {
	// Replies from real servers cross FORWARD, although requests do not.
	forward := &chain{name: acceptChainName(builtinForward)}
	forward.add(xtConntrack(xtEstablishedOrRelated, nil), accept)
	// struct xt_mark_mtinfo1: the mark, its mask, and a byte to invert.
	forward.add(xtMatch("mark", 1, slices.Concat(native32(r.bit()), native32(r.bit()), make([]byte, 8))), accept)

	input := &chain{name: acceptChainName(builtinInput)}
	input.add(protocolIs(ipvs.TCP), r.in(kubeproxy.HealthCheck), accept)
	if r.tunnel().On {
		input.add(r.destinationIs(r.device().Addr()), accept) // only our rules give a packet that address
	}

	return map[string]*chain{builtinForward: forward, builtinInput: input}
}

func (r *ruleset) installAccepts(filter filterTable) error {
	table, ours := r.table(iptablesFilter), r.acceptChains()
	if r.tunnel().On && filter.forward.drops {
		ours[builtinForward].add(cameIn(r.device().Name(), false), accept)
	}
	return transact(func(conn *nftables.Conn) error {
		for _, builtin := range filter.builtins() {
			target := ours[builtin.name]
			replaceChains(conn, table, target)
			// A jump that is there stays where it is: others may insist on being first.
			if !builtin.hasJump(target.name) {
				conn.InsertRule(&nftables.Rule{Table: table, Chain: &nftables.Chain{Name: builtin.name}, Exprs: jump(target.name)})
			}
		}
		return nil
	})
}
