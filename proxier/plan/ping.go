package plan

import "net/netip"

// applyPing decides whether the address of a frontend other than a ClusterIP answers ping. Only an address on kube-ipvs0
// is ours to answer for: a node's own address answers as it would without the Service.
func (p *planner) applyPing(f *Frontend) {
	f.AnswersPing = p.service.Balancing.Ping && f.Placement == Bound && f.Verdict != Refuse && !f.Unexposed
}

// PingClients returns the ranges of the clients whose echo requests the frontend's address answers.
func (f *Frontend) PingClients() []netip.Prefix {
	addr := f.Key.Addr.Addr()
	switch {
	case !f.AnswersPing:
		return nil
	case !f.Guarded():
		return []netip.Prefix{netip.PrefixFrom(addr, 0).Masked()}
	case f.AdmitsNode:
		// The node pings one of its local addresses from that same address.
		return append(f.Admitted(), netip.PrefixFrom(addr, addr.BitLen()))
	default:
		return f.Admitted()
	}
}
