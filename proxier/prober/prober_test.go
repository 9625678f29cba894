package prober

import (
	"errors"
	"net/netip"
	"testing"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

func TestATunnelsFaultLastsUntilItIsCheckedAgain(t *testing.T) {
	fault := errors.New("no module")
	p := New(Kernel{Addrs: func() []netip.Addr { return nil }, CheckTunnel: func(bool) error { return fault }}, zap.NewNop())
	tunnel := plan.Modules{Tunnel: plan.PerFamily[bool]{IPv4: true}}
	p.Probe(Request{Modules: tunnel})
	fault = nil

	if facts := p.Probe(Request{ForgetMissing: true}); facts.TunnelFaults.IPv4 != "no module" || !facts.Checked.Contains(tunnel) {
		t.Errorf("without a new check: got %+v, want the old fault", facts)
	}
	if facts := p.Probe(Request{ForgetMissing: true, Modules: tunnel}); facts.LacksModules() || !facts.Checked.Contains(tunnel) {
		t.Errorf("after a new check: got %+v, want no fault", facts)
	}
}
