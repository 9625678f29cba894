package rig

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/ipvs"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// The rig reads the kernel with the usual tools and libraries, and never with the product's packages.
// Otherwise a fault in a product package could hide itself.
const (
	stateScript = `ipvsadm --save -n
		ip -oneline address | grep kube-ipvs || true
		ipset save
		nft --stateless list ruleset | sed '/set rejected/,/^\t}/d'` // traffic fills those sets, and they empty by themselves
	reportScript = `ipvsadm -Ln; ip -brief address; ipset save; nft list ruleset; conntrack -L -p udp | tail -n 40`
	wipeScript   = `ipvsadm --clear; nft flush ruleset; for d in kube-ipvs0 kube-ipvs-tun4 kube-ipvs-tun6; do ip link delete $d || true; done; conntrack --flush
		for f in -4 -6; do ip $f route flush table local proto 151; done; ipset destroy`
)

var protocolNumbers = map[corev1.Protocol]uint16{
	corev1.ProtocolTCP:  unix.IPPROTO_TCP,
	corev1.ProtocolUDP:  unix.IPPROTO_UDP,
	corev1.ProtocolSCTP: unix.IPPROTO_SCTP,
}

// Run runs a shell script on a host, and returns what it prints. A process
// costs a fifth of a second under emulation.
func (s *Scenario) Run(h *Host, format string, args ...any) string {
	s.t.Helper()
	out, err := h.run(fmt.Sprintf(format, args...))
	s.check(err)
	return out
}

// Sysctl returns the value of a network sysctl on a host.
func (s *Scenario) Sysctl(h *Host, name string) string {
	s.t.Helper()
	var value []byte
	s.check(h.Do(func() (err error) { value, err = os.ReadFile(sysctlPath(name)); return err }))
	return strings.TrimSpace(string(value))
}

// SetSysctl sets a network sysctl until the end of the scenario.
func (s *Scenario) SetSysctl(h *Host, name, value string) {
	s.t.Helper()
	before := s.Sysctl(h, name)
	s.atEnd(func() error { return h.setSysctl(name, before) })
	s.check(h.setSysctl(name, value))
}

// KernelState returns, as text, all that a proxy programs: virtual servers,
// addresses, sets and rules.
func (s *Scenario) KernelState(node *Node) string {
	s.t.Helper()
	return s.Run(node.Host, stateScript)
}

// Traces returns the lines of KernelState that mention one of the Service's
// addresses or its NodePort.
func (s *Scenario) Traces(node *Node, svc *Service) []string {
	s.t.Helper()
	words := []string{fmt.Sprint(svc.nodePort)}
	for _, addrs := range []Addrs{svc.clusterIP, svc.externalIP, svc.loadBalancerIP} {
		words = append(words, regexp.QuoteMeta(addrs.V4.String()), addrs.V6.String())
	}
	return regexp.MustCompile(`(?m)^.*\b(`+strings.Join(words, "|")+`)\b.*$`).FindAllString(s.KernelState(node), -1)
}

// A VirtualServer is what IPVS holds for a target.
type VirtualServer struct {
	*ipvs.Service
	RealServers []*ipvs.Destination
}

// VirtualServer returns the virtual server of a target, which must exist.
func (s *Scenario) VirtualServer(node *Node, target Target) VirtualServer {
	s.t.Helper()
	vs, err := node.virtualServer(target)
	s.check(err)
	return vs
}

func (n *Node) virtualServer(target Target) (VirtualServer, error) {
	services, err := n.ipvs.GetServices()
	if err != nil {
		return VirtualServer{}, err
	}
	i := slices.IndexFunc(services, func(svc *ipvs.Service) bool {
		return svc.Address.Equal(target.AddrPort().Addr().AsSlice()) && svc.Port == target.Port && svc.Protocol == protocolNumbers[target.Protocol]
	})
	if i < 0 {
		return VirtualServer{}, fmt.Errorf("%s has no virtual server %s", n, target)
	}
	realServers, err := n.ipvs.GetDestinations(services[i])
	return VirtualServer{services[i], realServers}, err
}

// hasVirtualServer asks for one IPv4 virtual server, which is cheap in a table of any size.
func (n *Node) hasVirtualServer(target Target) bool {
	return n.ipvs.IsServicePresent(&ipvs.Service{
		AddressFamily: unix.AF_INET,
		Address:       target.AddrPort().Addr().AsSlice(),
		Port:          target.Port,
		Protocol:      protocolNumbers[target.Protocol],
	})
}

// Weights gives the weight of each real server.
type Weights map[*Host]int

// HasWeights wants a virtual server to have exactly these real servers now.
func (s *Scenario) HasWeights(node *Node, target Target, want Weights) {
	s.t.Helper()
	s.check(s.compareWeights(node, target, want))
}

// GetsWeights waits until HasWeights would hold.
func (s *Scenario) GetsWeights(node *Node, target Target, want Weights) {
	s.t.Helper()
	s.Eventually(func() error { return s.compareWeights(node, target, want) })
}

func (w *World) compareWeights(node *Node, target Target, weights Weights) error {
	vs, err := node.virtualServer(target)
	if err != nil {
		return err
	}
	got := map[string]int{}
	want := map[string]int{}
	for _, server := range vs.RealServers {
		addr, _ := netip.AddrFromSlice(server.Address)
		got[w.nameOf(addr.Unmap())] = server.Weight
	}
	for host, weight := range weights {
		want[host.Name] = weight
	}
	if !maps.Equal(got, want) {
		return fmt.Errorf("%s on %s has the weights %v, want %v", target, node, got, want)
	}
	return nil
}

// Tracked reports whether the node has a conntrack entry for a flow. It looks up that single entry,
// because a listing in /proc can skip live entries while other entries expire.
func (s *Scenario) Tracked(node *Node, flow *Flow) bool {
	s.t.Helper()
	from := netip.MustParseAddrPort(flow.conn.LocalAddr().String())
	to := flow.target.AddrPort()
	_, err := node.run(fmt.Sprintf("conntrack --get -p %s -s %s -d %s --sport %d --dport %d",
		strings.ToLower(string(flow.target.Protocol)), from.Addr(), to.Addr(), from.Port(), to.Port()))
	if err != nil && strings.Contains(err.Error(), "doesn't exist") {
		return false
	}
	s.check(err)
	return true
}
