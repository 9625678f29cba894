package rig

import "net/netip"

// Source returns the address and port that the flow's client sends from.
func (f *Flow) Source() netip.AddrPort { return netip.MustParseAddrPort(f.conn.LocalAddr().String()) }

// AskFromPort sends one request from the given source port, and waits only briefly for the answer.
func (h *Host) AskFromPort(port int, target Target) (Answer, error) {
	f, err := h.dialFrom(port, target, silence)
	if err != nil {
		return Answer{}, err
	}
	defer f.Close()
	return f.ask(patience)
}

// Serve starts one more backend on a host, for the rest of the run. The backend listens on target.
// The returned Host only names that backend, for assertions such as Reaches.
func (s *Scenario) Serve(h *Host, target Target) *Host {
	s.t.Helper()
	s.check(h.Do(func() error { return listen(target) }))
	return &Host{Name: "the backend on " + target.String(), Addrs: target.Addrs}
}
