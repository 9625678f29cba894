// Package prober gathers the facts about this node that plans depend on: its addresses,
// the ports of its programs, and the optional kernel modules that it lacks.
//
// It is the one source of those facts, for the proxy and for the commands dump and check. Some of its
// reads are slow, so the proxy runs it beside the sync loop.
package prober

import (
	"errors"
	"net/netip"
	"slices"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Kernel is all that a Prober reads.
type Kernel struct {
	// Addrs returns the addresses on the node's devices, except kube-ipvs0.
	Addrs       func() []netip.Addr
	Listeners   func([]host.PortRange) ([]host.Listener, error)
	SourcePorts func() (func(port uint16) bool, error)
	// CheckScheduler, CheckTunnel, CheckDraws and CheckOffload say why the kernel cannot do something. Each may have the kernel run modprobe.
	CheckScheduler func(name string) error
	CheckTunnel    func(ipv6 bool) error
	CheckDraws     func() error
	CheckOffload   func() error
}

// Request says what a probe is to read, besides the addresses.
type Request struct {
	// Listeners asks the probe to read the listening sockets.
	Listeners bool
	// Ports, unless it is nil, limits that read. The sockets on other ports are then forgotten.
	Ports *plan.PortSet
	// HealthCheckPorts are TCP ports on which the proxy itself listens. A NodePort need not give way
	// to those listeners: a health-check port may become another Service's NodePort a moment later.
	HealthCheckPorts sets.Set[uint16]

	// Modules are checked, unless an earlier probe has checked them.
	Modules plan.Modules
	// ForgetMissing asks the probe to check again those of Modules that were missing, since an operator may have installed them.
	// A missing scheduler that is not in Modules then counts as not checked. A tunnel that is not in Modules keeps its fault.
	ForgetMissing bool
	// RefusedSchedulers are known to be missing, because the kernel has refused a write that names them.
	RefusedSchedulers ipvs.SchedulerSet
}

// Prober reads the node's facts, and keeps its last good answer. Only one goroutine may use it at a time.
type Prober struct {
	kernel  Kernel
	daemons host.DaemonProber
	log     *zap.Logger

	last plan.Facts
	// known holds the ports for which the last read of the listening sockets had an answer.
	known plan.PortSet
	// listed holds the protocols whose sockets have been listed at least once.
	listed []ipvs.Protocol
	// listenersFailed keeps a lasting failure from being logged more than once.
	listenersFailed bool
}

// New returns a Prober that has read nothing yet.
func New(kernel Kernel, log *zap.Logger) *Prober {
	return &Prober{kernel: kernel, daemons: host.DaemonProber{Listeners: kernel.Listeners, SourcePorts: kernel.SourcePorts}, log: log}
}

// Probe reads what the request asks for, and returns all that is known of the node.
// A fact that was not asked for, or could not be read, keeps its last value.
func (p *Prober) Probe(request Request) plan.Facts {
	p.last.Local = p.readAddresses()
	if request.Listeners {
		p.last.Daemons = p.readDaemons(request)
	}
	if request.ForgetMissing {
		p.forgetMissing(request.Modules.Tunnel)
	}
	p.checkSchedulers(request.Modules.Schedulers)
	p.last.Checked.Schedulers |= request.RefusedSchedulers
	p.last.MissingSchedulers |= request.RefusedSchedulers
	p.checkTunnels(request.Modules.Tunnel)
	if request.Modules.Draws && (!p.last.Checked.Draws || request.ForgetMissing) {
		p.last.Checked.Draws = true
		p.last.DrawFault = faultOf(p.kernel.CheckDraws())
	}
	if request.Modules.Offload && (!p.last.Checked.Offload || request.ForgetMissing) {
		p.last.Checked.Offload = true
		p.last.OffloadFault = faultOf(p.kernel.CheckOffload())
	}
	return p.last
}

// readAddresses leaves out the address of our own tunnel device.
func (p *Prober) readAddresses() []netip.Addr {
	return slices.DeleteFunc(slices.Clone(p.kernel.Addrs()), func(addr netip.Addr) bool { return addr == ipvs.TunnelEnd(addr.Is6()) })
}

func (p *Prober) readDaemons(request Request) plan.Daemons {
	ports := host.AllPorts()
	if request.Ports != nil {
		ports = nil
		for _, r := range *request.Ports {
			ports = append(ports, host.PortRange(r))
		}
	}
	daemons, err := p.daemons.Probe(ports)
	if err != nil && !p.listenersFailed {
		p.log.Warn("Cannot read all the ports that this node's programs listen on; a Service could take over a new program's port, and new Service ports may be delayed", zap.Error(err))
	}
	p.listenersFailed = err != nil
	for key := range daemons {
		if key.Protocol == ipvs.TCP && request.HealthCheckPorts.Has(key.Addr.Port()) {
			daemons[key] = false
		}
	}
	p.assumeDaemons(daemons, ports, err)
	return daemons
}

// assumeDaemons adds a daemon for each of the ports that neither this read nor the last one has an answer for. A new Service then
// waits for a read that succeeds. err is the error of this read.
//
// It assumes nothing for a protocol whose sockets have never been listed. So a restart removes no virtual server,
// and a node that cannot list its sockets at all still serves new ports.
func (p *Prober) assumeDaemons(daemons plan.Daemons, ports []host.PortRange, err error) {
	var known []cluster.PortRange
	for _, r := range ports {
		unread := host.IsUnread(err, r.Protocol)
		listedBefore := slices.Contains(p.listed, r.Protocol)
		if !unread && !listedBefore {
			p.listed = append(p.listed, r.Protocol)
		}
		if !unread || !listedBefore {
			known = append(known, cluster.PortRange(r))
			continue
		}
		for number := int(r.First); number <= int(r.Last); number++ {
			if port := cluster.OnePort(r.Protocol, uint16(number)); p.known.Contains(port) {
				known = append(known, port)
			} else {
				p.addOnEveryAddress(daemons, r.Protocol, port.First)
			}
		}
	}
	p.known = plan.NewPortSet(known)
}

func (p *Prober) addOnEveryAddress(daemons plan.Daemons, protocol ipvs.Protocol, port uint16) {
	for _, addr := range slices.Concat(p.last.Local, []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}) {
		if !addr.IsLinkLocalUnicast() {
			daemons[ipvs.Key{Addr: netip.AddrPortFrom(addr, port), Protocol: protocol}] = true
		}
	}
}

func (p *Prober) forgetMissing(tunnels plan.PerFamily[bool]) {
	p.last.Checked.Schedulers &^= p.last.MissingSchedulers
	p.last.MissingSchedulers = 0
	for _, ipv6 := range [...]bool{false, true} {
		if fault := p.last.TunnelFaults.Of(ipv6); *fault != "" && *tunnels.Of(ipv6) {
			*fault = ""
			*p.last.Checked.Tunnel.Of(ipv6) = false
		}
	}
}

// checkSchedulers counts a scheduler as missing only if the kernel says so. After any other error the scheduler counts as
// present, and a later write shows whether it is.
func (p *Prober) checkSchedulers(wanted ipvs.SchedulerSet) {
	unchecked := wanted &^ p.last.Checked.Schedulers
	for _, name := range ipvs.Schedulers {
		if unchecked.Has(name) && errors.Is(p.kernel.CheckScheduler(name), ipvs.ErrNoScheduler) {
			p.last.MissingSchedulers = p.last.MissingSchedulers.With(name)
		}
	}
	p.last.Checked.Schedulers |= wanted
}

func (p *Prober) checkTunnels(wanted plan.PerFamily[bool]) {
	for _, ipv6 := range [...]bool{false, true} {
		checked := p.last.Checked.Tunnel.Of(ipv6)
		if *checked || !*wanted.Of(ipv6) {
			continue
		}
		*checked = true
		if err := p.kernel.CheckTunnel(ipv6); err != nil {
			*p.last.TunnelFaults.Of(ipv6) = err.Error()
		}
	}
}

// faultOf returns the text of an error, or "" for nil.
func faultOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
