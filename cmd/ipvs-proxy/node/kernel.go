// Package node opens this node's kernel clients and its source of cluster objects, for the proxy and the other commands.
// It also tests the kernel for what the proxy needs, and removes what the proxy has left in the kernel.
package node

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
)

// Kernel holds a client for each part of the kernel.
type Kernel struct {
	IPVS     *ipvs.Client
	Device   *ipvs.Device
	Sets     *ipset.Client
	Rules    *netfilter.Client
	Flows    *conntrack.Client
	Settings *settings
	Ports    *host.LocalPorts

	Config *config.Config
}

// Open returns a client for each part of the kernel, and changes nothing but the modules that are loaded. It fails, naming the fix, if the kernel
// has no IPVS. The caller must call Close.
func Open(cfg *config.Config) (*Kernel, error) {
	loadIPVS(cfg)
	client, err := ipvs.Open()
	if err != nil {
		return nil, withFix(err, `run "modprobe ip_vs" on this node`)
	}
	return newKernel(cfg, client), nil
}

// loadIPVS loads ip_vs with a large connection table where that is possible. Otherwise ipvs.Open has the kernel load it.
func loadIPVS(cfg *config.Config) {
	flows := conntrack.New()
	defer flows.Close()
	host.NewSysctls(host.SysctlOptions{Conntrack: cfg.Conntrack}).LoadIPVS(flows.Check)
}

func newKernel(cfg *config.Config, client *ipvs.Client) *Kernel {
	sets := ipset.New()
	arp := arpPolicy(cfg)
	device := ipvs.NewDevice()
	if arp == host.ARPHideHostScope {
		device.UseHostScope()
	}
	return &Kernel{
		IPVS:   client,
		Device: device,
		Sets:   sets,
		Rules:  netfilter.New(sets.Index),
		Flows:  conntrack.New(),
		Ports:  host.NewLocalPorts(portRecord{sets}),
		Settings: &settings{
			Sysctls:  host.NewSysctls(host.SysctlOptions{ARP: arp, Conntrack: cfg.Conntrack}),
			ipvs:     client,
			timeouts: ipvs.Timeouts{TCP: cfg.TCPTimeout, TCPFin: cfg.TCPFinTimeout, UDP: cfg.UDPTimeout},
		},
		Config: cfg,
	}
}

// arpPolicy says how the node hides Service addresses from ARP. In IPVS mode, strictARP means what it means to
// kube-proxy. A cluster from another mode never had those sysctls, so only the Service addresses are hidden, and
// its other addresses get the same ARP answers as before.
func arpPolicy(cfg *config.Config) host.ARPPolicy {
	switch {
	case !cfg.StrictARP:
		return host.ARPUnchanged
	case cfg.Mode == config.ModeIPVS:
		return host.ARPStrict
	default:
		return host.ARPHideHostScope
	}
}

// ForProxier returns the clients that a Proxier reads and writes through. The caller sets Local, and Alarms if it runs the
// Proxier's sync loop.
func (k *Kernel) ForProxier() proxier.Kernel {
	return proxier.Kernel{
		IPVS:     k.IPVS,
		Device:   k.Device,
		Sets:     k.Sets,
		Rules:    k.Rules,
		Flows:    k.Flows,
		Order:    orderClient{k.IPVS, k.Settings.Sysctls},
		Settings: k.Settings,

		RoutesPastIPVS: k.Rules.RoutesPastIPVS,
	}
}

// CheckIPv6 returns the reason why this node cannot proxy IPv6, or nil.
func (k *Kernel) CheckIPv6() error {
	if !host.IPv6Enabled() {
		return errors.New("IPv6 is switched off on this node")
	}
	// Only a missing feature turns IPv6 off. Any other error of these two checks may be temporary, and the proxier
	// retries failed writes.
	if err := k.IPVS.CheckIPv6(); errors.Is(err, ipvs.ErrNoIPv6) {
		return err
	}
	if err := k.Rules.CheckIPv6(); errors.Is(err, netfilter.ErrUnsupported) {
		return err
	}
	return nil
}

// Close closes the clients. What they wrote stays in the kernel.
func (k *Kernel) Close() {
	if k.IPVS != nil {
		k.IPVS.Close()
	}
	k.Device.Close()
	k.Sets.Close()
	k.Rules.Close()
	k.Flows.Close()
}

// withFix adds to an error what the operator can do about it. That is the text in fix, unless the error shows a lack of
// privileges, memory or time: such errors get a standard text instead.
func withFix(err error, fix string) error {
	if err == nil {
		return nil
	}
	switch {
	case errors.Is(err, os.ErrPermission):
		fix = "run as root with the NET_ADMIN capability"
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, nlsock.ErrOverflow), errors.Is(err, unix.ENOMEM), errors.Is(err, unix.ENOBUFS):
		fix = "the kernel is short of memory or time; try again"
	}
	return fmt.Errorf("%w; %s", err, fix)
}
