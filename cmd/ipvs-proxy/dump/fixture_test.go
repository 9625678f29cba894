package dump

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/prober"
)

var ip, at = netip.MustParseAddr, netip.MustParseAddrPort

func tcp(addr string) ipvs.Key { return ipvs.Key{Addr: at(addr), Protocol: ipvs.TCP} }

var (
	web, ingress, nodePort = tcp("10.96.0.10:80"), tcp("10.96.0.20:443"), tcp("192.168.0.1:30443")
	orphan, excluded       = tcp("10.96.9.9:80"), tcp("172.16.0.1:80")
	dns                    = ipvs.Key{Addr: at("[fd00:96::a]:53"), Protocol: ipvs.UDP}
	marked                 = ipvs.Key{Addr: at("[::]:0"), Fwmark: 7}

	rr     = ipvs.Settings{Scheduler: "rr"}
	maglev = ipvs.Settings{Scheduler: "mh", Flags: ipvs.Persistent | ipvs.Sched1 | ipvs.Sched2, Timeout: 10800}
	busy   = ipvs.Stats{
		Connections: 120, PacketsIn: 900, PacketsOut: 800, BytesIn: 70_000, BytesOut: 5_000_000_000,
		ConnectionRate: 2, PacketRateIn: 15, PacketRateOut: 13, ByteRateIn: 1100, ByteRateOut: 64_000,
	}
)

func given[T any](value T) func() (T, error) { return func() (T, error) { return value, nil } }

// fixedKernel holds most of testdata/cluster, and some of everything that can be amiss.
func fixedKernel() Kernel {
	reals := map[ipvs.Key][]ipvs.RealServer{
		web: {
			{Addr: at("10.244.2.2:8080"), Weight: 30, Active: 1, Stats: ipvs.Stats{PacketRateIn: 4}},
			{Addr: at("10.244.1.1:8080"), Weight: 100, Active: 12, Inactive: 40, Stats: busy},
			{Addr: at("10.244.2.3:8080"), Weight: 10, UpperThreshold: 5},
			{Addr: at("10.244.2.4:8080"), Active: 2},
			{Addr: at("10.244.9.9:8080"), Weight: 1},
		},
		ingress: {{Addr: at("10.244.2.8:8443"), Weight: 1}},
		dns:     {{Addr: at("[fd00:244::1]:53"), Weight: 1, Inactive: 3}},
		excluded: {
			{Addr: at("172.16.1.1:80"), Weight: 1, Forwarding: ipvs.DirectRoute},
			{Addr: at("172.16.1.2:80"), Weight: 1, Forwarding: ipvs.Tunnel, Encapsulation: ipvs.Encapsulation{Type: 1, Port: 6080}},
		},
	}
	all := []kubeproxy.SetEntry{
		kubeproxy.EntryFor(kubeproxy.ClusterIP, web), kubeproxy.EntryFor(kubeproxy.ClusterIP, ingress), kubeproxy.EntryFor(kubeproxy.NodePortTCP, nodePort),
	}
	return Kernel{
		VirtualServers: func() ([]ipvs.VirtualServer, error) {
			return []ipvs.VirtualServer{
				{Key: dns, Settings: rr}, {Key: orphan, Settings: rr}, {Key: nodePort, Settings: maglev},
				{Key: web, Settings: ipvs.Settings{Scheduler: "wrr"}, Stats: busy}, {Key: ingress, Settings: rr}, {Key: marked, Settings: rr},
				{Key: excluded, Settings: ipvs.Settings{Scheduler: "wlc", Flags: ipvs.Persistent, Timeout: 60, Netmask: ip("255.255.255.0")}},
			}, nil
		},
		VirtualServer: func(key ipvs.Key) (ipvs.VirtualServer, bool, error) {
			return ipvs.VirtualServer{Key: key, Settings: ipvs.Settings{Scheduler: "wrr"}}, key == web, nil
		},
		Connections: func(visit func(ipvs.Connection) error) error {
			return errors.Join(
				visit(ipvs.Connection{Key: web, Client: at("10.244.1.9:40000"), Real: at("10.244.1.1:8080"), State: "ESTABLISHED", Expires: time.Hour}),
				visit(ipvs.Connection{Key: web, Client: at("10.244.1.9:40001"), Real: at("10.244.9.9:8080"), State: "SYN_RECV", Expires: time.Minute}),
				visit(ipvs.Connection{Key: dns, Client: at("[fd00:244::9]:53000"), Real: at("[fd00:244::1]:53"), State: "UDP", Expires: time.Second}))
		},
		// The second connection is a steered one.
		FlowStart: func(_ uint8, src, _ netip.AddrPort) (start time.Time, _ error) {
			if src == at("10.244.1.9:40000") || src == at("10.244.9.9:8080") {
				start = time.Now().Add(-90 * time.Second)
			}
			return start, nil
		},
		RealServers: func(key ipvs.Key) ([]ipvs.RealServer, error) { return slices.Clone(reals[key]), nil },
		Bound:       given([]netip.Addr{web.Addr.Addr(), ingress.Addr.Addr()}),
		Networks:    given([]netip.Prefix{netip.PrefixFrom(nodePort.Addr.Addr(), 24)}),
		Entries: func(set ipset.Set) (entries []ipset.Entry, _ error) {
			for _, m := range all {
				if m.Set.Set() == set {
					entries = append(entries, m.Entry)
				}
			}
			return entries, nil
		},
		Elements: func(bool) ([]netfilter.Element, error) {
			return []netfilter.Element{{Set: netfilter.SteerTo, Key: nodePort, Target: ingress.Addr}, {Set: netfilter.Dropped, Key: nodePort}}, nil
		},
		HasIPv6: func() bool { return true },
		ProxierOptions: func(store *cluster.Store) (proxier.Options, error) {
			return proxier.Options{Store: store, IPv6: true, Prober: fixedProber(), Kernel: proxier.Kernel{Rules: (*netfilter.Client)(nil), Device: fixedDevice{}, IPVS: fixedIPVS{}}}, nil
		},

		RejectedClients: func() ([]netfilter.RejectedClient, bool, error) { return nil, false, nil },

		// Only a drain ends.
		DryRun:       writing(proxier.Writes{IPVS: []ipvs.Op{{Verb: ipvs.DeleteReal, Key: web, Real: at("10.244.2.4:8080")}}}),
		CompareRules: func(netfilter.Config) (netfilter.Differences, error) { return netfilter.Differences{}, nil },
		Leftovers:    given(kubeproxy.Mode(0)),
		WrongSysctls: given([]string(nil)),
	}
}

func writing(w proxier.Writes) func(context.Context, proxier.Options) (*proxier.Writes, error) {
	return func(context.Context, proxier.Options) (*proxier.Writes, error) { return &w, nil }
}

// outOfStep has the dry run make every kind of write.
func outOfStep(c *command) {
	port := kubeproxy.EntryFor(kubeproxy.NodePortLocalTCP, nodePort)
	stray := kubeproxy.EntryFor(kubeproxy.ClusterIP, orphan)
	c.kernel.DryRun = writing(proxier.Writes{
		IPVS: []ipvs.Op{
			{Verb: ipvs.CreateVirtual, Key: tcp("203.0.113.1:443")},
			{Verb: ipvs.UpdateVirtual, Key: ingress, Settings: maglev},
			{Verb: ipvs.DeleteVirtual, Key: orphan},
			{Verb: ipvs.CreateReal, Key: dns, Real: at("[fd00:244::1]:53"), Weight: 1},
			{Verb: ipvs.UpdateReal, Key: web, Real: at("10.244.2.3:8080"), Weight: 10},
			{Verb: ipvs.UpdateReal, Key: web, Real: at("10.244.9.9:8080")},
			{Verb: ipvs.DeleteReal, Key: ingress, Real: at("10.244.2.8:8443")},
		},
		Entries:   proxier.Changes[kubeproxy.SetEntry]{Added: []kubeproxy.SetEntry{port}, Removed: []kubeproxy.SetEntry{stray}},
		Addresses: proxier.Changes[netip.Addr]{Added: []netip.Addr{ip("203.0.113.1")}, Removed: []netip.Addr{orphan.Addr.Addr()}},
		Elements: proxier.Changes[netfilter.Element]{
			Added:   []netfilter.Element{{Set: netfilter.Steered, Key: nodePort}},
			Removed: []netfilter.Element{{Set: netfilter.Refused, Key: web}},
		},
	})
	c.kernel.CompareRules = func(netfilter.Config) (netfilter.Differences, error) {
		return netfilter.Differences{Missing: []string{"table ip ipvs-proxy"}}, nil
	}
	c.kernel.Leftovers = given(kubeproxy.IPVSMode)
	c.kernel.WrongSysctls = given([]string{"net.ipv4.ip_forward=1"})
}

// fixedDevice has only what planning needs. Any other call, and so any write, panics.
type fixedDevice struct{ *ipvs.Device }

func (fixedDevice) Addresses() ([]netip.Addr, error) {
	return []netip.Addr{web.Addr.Addr(), ingress.Addr.Addr()}, nil
}

// fixedIPVS is like fixedDevice. No mark is taken.
type fixedIPVS struct{ *ipvs.Client }

func (fixedIPVS) VirtualServer(ipvs.Key) (ipvs.VirtualServer, bool, error) {
	return ipvs.VirtualServer{}, false, nil
}

// fixedProber finds one address, no daemon and every module.
func fixedProber() *prober.Prober {
	return prober.New(prober.Kernel{
		Addrs:          func() []netip.Addr { return []netip.Addr{nodePort.Addr.Addr()} },
		Listeners:      func([]host.PortRange) ([]host.Listener, error) { return nil, nil },
		SourcePorts:    given(func(uint16) bool { return false }),
		CheckScheduler: func(string) error { return nil },
		CheckTunnel:    func(bool) error { return nil },
		CheckDraws:     func() error { return nil },
		CheckOffload:   func() error { return nil },
	}, zap.NewNop())
}
