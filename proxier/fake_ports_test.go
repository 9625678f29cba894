package proxier

import (
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/host"
)

// fakePorts has the node's sockets and its range of source ports.
type fakePorts struct {
	sockets []host.Listener
	asked   []host.PortRange // by the last read of the sockets
	// firstSourcePort starts a range that ends with the last port. If it is 0 there is none.
	firstSourcePort uint16
	reserved        []uint16
	listTakes       time.Duration
	// calls counts the reads of the sockets and the calls of Reserve.
	calls int
	// These, if set, fail the calls.
	listErr, reserveErr error
}

func (h *fakeHost) editPorts(edit func(*fakePorts)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	edit(&h.ports)
}

func (h *fakeHost) readPorts() fakePorts {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ports
}

func (h *fakeHost) listen(sockets ...host.Listener) {
	h.editPorts(func(p *fakePorts) { p.sockets = sockets })
}

func (h *fakeHost) listeners(asked []host.PortRange) ([]host.Listener, error) {
	h.editPorts(func(p *fakePorts) {
		p.asked = asked
		p.calls++
	})
	ports := h.readPorts()
	time.Sleep(ports.listTakes)
	if ports.listErr != nil {
		return nil, ports.listErr
	}
	return slices.DeleteFunc(slices.Clone(ports.sockets), func(l host.Listener) bool {
		return !slices.ContainsFunc(asked, func(r host.PortRange) bool { return cluster.PortRange(r).Contains(l.Protocol, l.Addr.Port()) })
	}), nil
}

func (p fakePorts) isSourcePort(port uint16) bool {
	return p.firstSourcePort != 0 && port >= p.firstSourcePort
}

func (h *fakeHost) SourcePorts() (func(port uint16) bool, error) {
	return h.readPorts().isSourcePort, nil
}

func (h *fakeHost) Reserve(nodePorts, otherPorts []uint16) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ports.calls++
	if h.ports.reserveErr != nil {
		return h.ports.reserveErr
	}
	ports := slices.DeleteFunc(slices.Concat(nodePorts, otherPorts), func(port uint16) bool { return !h.ports.isSourcePort(port) })
	slices.Sort(ports)
	h.ports.reserved = slices.Compact(ports)
	return nil
}

// copyFacts gives a new fake rig the addresses, sockets and missing modules of another rig's node.
func (r *rig) copyFacts(from *rig) {
	ports := from.host.readPorts()
	r.host.addrs = from.host.Addrs()
	r.host.ports = fakePorts{sockets: ports.sockets, firstSourcePort: ports.firstSourcePort}
	if from.fake != nil {
		defer from.fake.lock()()
		r.fake.lacks = from.fake.lacks
		r.fake.tunnelFault = from.fake.tunnelFault
	}
}
