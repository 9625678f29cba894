package outlier

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// The detector runs on node 1. The address 10.0.N.x is a pod on node N, and 192.0.2.N that node.
const (
	local              = "10.0.1.1"
	farA, farB, third  = "10.0.2.1", "10.0.2.2", "10.0.3.1"
	secondNode, others = "192.0.2.2", "192.0.2.3"
)

// openPort answers on a host that is otherwise silent.
const openPort = 6443

var ip = netip.MustParseAddr

// world is a cluster, its network and the kernel's sets, around a running detector.
type world struct {
	t     *testing.T
	store *cluster.Store

	mu         sync.Mutex
	unanswered map[ipvs.Key]*connections
	listening  []netip.Addr
	answeredAt map[netip.Addr]time.Time
	silent     map[netip.Addr]bool  // to the node's probes
	denials    map[netip.Addr]error // what a firewall answers to them
	dialled    map[netip.AddrPort]int
	// tableWrites counts the calls of Listen.
	tableWrites int

	ejected   map[string]plan.Ejections
	suspects  map[string]plan.Suspects
	ever      int // ejections
	suspended bool
	probes    int
}

type connections struct {
	since time.Time
	count uint64
}

// inWorld runs a test in a cluster with these other nodes, each of which has answered once.
func inWorld(t *testing.T, nodes []string, test func(*world)) {
	t.Helper()
	inNewWorld(t, nodes, func(w *world) {
		w.wait(time.Second)
		unlock := w.lock()
		clear(w.dialled)
		w.probes = 0
		unlock()
		test(w)
	})
}

// inNewWorld runs a test from before the detector's first poll.
func inNewWorld(t *testing.T, nodes []string, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			t: t, store: cluster.NewStore(), unanswered: map[ipvs.Key]*connections{}, answeredAt: map[netip.Addr]time.Time{},
			silent: map[netip.Addr]bool{}, dialled: map[netip.AddrPort]int{}, ejected: map[string]plan.Ejections{},
			denials: map[netip.Addr]error{}, suspects: map[string]plan.Suspects{},
		}
		peers := cluster.Peers{Kubelets: map[string]netip.AddrPort{}}
		for _, addr := range nodes {
			peers.Kubelets[addr[len(addr)-1:]] = netip.AddrPortFrom(ip(addr), 10250)
		}
		w.store.SetPeers(peers)
		ctx, stop := context.WithCancel(t.Context())
		done := make(chan error)
		go func() {
			done <- detect(ctx, Options{Store: w.store, Traffic: w, Dial: w.dial, NodeName: "1", AllServices: true, HealthzPort: 10256}, w.take)
		}()
		defer func() {
			stop()
			if <-done != nil || len(w.listening) > 0 {
				t.Errorf("the detector failed, or still listens to %v", w.listening)
			}
		}()
		test(w)
	})
}

var twoNodes, threeNodes = []string{secondNode}, []string{secondNode, others}

func (w *world) lock() func() {
	w.mu.Lock()
	return w.mu.Unlock
}

// service makes one with a TCP and a UDP port. Its name may start with a namespace.
func (w *world) service(name string, endpoints ...string) {
	w.serviceOver([]ipvs.Protocol{ipvs.TCP, ipvs.UDP}, name, endpoints...)
}

func (w *world) serviceOver(protocols []ipvs.Protocol, name string, endpoints ...string) {
	namespace, _, _ := strings.Cut(name, "/")
	slice := &cluster.Slice{Name: cluster.Name{Namespace: namespace, Name: name}, Service: name}
	for _, protocol := range protocols {
		slice.Ports = append(slice.Ports, cluster.SlicePort{Name: protocol.String(), Port: 8080, Protocol: protocol})
	}
	for _, addr := range endpoints {
		slice.Endpoints = append(slice.Endpoints, cluster.Endpoint{Addr: ip(addr), Pod: addr, Node: strings.Split(addr, ".")[2], Ready: true, Serving: true})
	}
	w.store.SetService(&cluster.Service{Name: slice.Name, UID: name})
	w.store.SetSlice(slice)
}

func (w *world) setSilent(silent bool, addrs ...string) {
	defer w.lock()()
	for _, addr := range addrs {
		w.silent[ip(addr)] = silent
	}
}

// deny has the node's probes answered with an error.
func (w *world) deny(answer func(target netip.Addr) error, addrs ...string) {
	defer w.lock()()
	for _, addr := range addrs {
		w.denials[ip(addr)] = answer(ip(addr))
	}
}

// connect makes a connection to each endpoint that gets no answer.
func (w *world) connect(protocol ipvs.Protocol, addrs ...string) {
	defer w.lock()()
	for _, addr := range addrs {
		key := ipvs.Key{Addr: netip.AddrPortFrom(ip(addr), 8080), Protocol: protocol}
		if w.unanswered[key] == nil {
			w.unanswered[key] = &connections{since: time.Now()}
		}
		w.unanswered[key].count++
	}
}

// keepConnecting repeats that ten times a second.
func (w *world) keepConnecting(d time.Duration, protocol ipvs.Protocol, addrs ...string) {
	for end := time.Now().Add(d); time.Now().Before(end); w.wait(100 * time.Millisecond) {
		w.connect(protocol, addrs...)
	}
}

// answer has an endpoint answer on a connection that was open already.
func (w *world) answer(addr string) {
	defer w.lock()()
	if slices.Contains(w.listening, ip(addr)) {
		w.answeredAt[ip(addr)] = time.Now()
	}
}

func (w *world) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (*world) Check() error { return nil }

func (w *world) Unanswered() (all []Unanswered, _ error) {
	defer w.lock()()
	maps.DeleteFunc(w.unanswered, func(_ ipvs.Key, c *connections) bool { return time.Since(c.since) >= 5*time.Second })
	for key, c := range w.unanswered {
		all = append(all, Unanswered{Endpoint: key, For: time.Since(c.since), Connections: c.count})
	}
	return all, nil
}

func (w *world) Listen(addrs []netip.Addr) error {
	defer w.lock()()
	w.listening = addrs
	w.tableWrites++
	return nil
}

func (w *world) AlsoListen(addrs []netip.Addr) error {
	defer w.lock()()
	if len(w.listening) == 0 {
		return syscall.ENOENT
	}
	w.listening = slices.Concat(w.listening, addrs)
	return nil
}

func (w *world) Answering() (map[netip.Addr]time.Duration, error) {
	defer w.lock()()
	all := map[netip.Addr]time.Duration{}
	for addr, at := range w.answeredAt {
		all[addr] = time.Since(at)
	}
	return all, nil
}

func (w *world) dial(ctx context.Context, target netip.AddrPort) error {
	unlock := w.lock()
	w.dialled[target]++
	silent := w.silent[target.Addr()] && target.Port() != openPort
	answer := w.denials[target.Addr()]
	if !silent && (answer == nil || errors.Is(answer, syscall.ECONNREFUSED)) {
		delete(w.unanswered, ipvs.Key{Addr: target, Protocol: ipvs.TCP}) // as the rules do for any reply
	}
	unlock()
	if !silent {
		return answer
	}
	<-ctx.Done()
	return ctx.Err()
}

func (w *world) take(found Changes) {
	defer w.lock()()
	for name, ejections := range found.Ejections {
		for addr := range ejections {
			if _, was := w.ejected[name.Name][addr]; !was {
				w.ever++
			}
		}
		w.ejected[name.Name] = ejections
	}
	for name, suspects := range found.Suspects {
		w.suspects[name.Name] = suspects
	}
	w.suspended = found.Suspended
	w.probes += found.Probes
}

func (w *world) ejectionOf(service, addr string) plan.Ejection {
	defer w.lock()()
	return w.ejected[service][ip(addr)]
}

var (
	in         = plan.Ejection{}
	out        = plan.Ejection{Evidence: plan.EndpointSilent}
	outForNode = plan.Ejection{Evidence: plan.NodeSilent}
	dead       = plan.Ejection{Evidence: plan.EndpointSilent, Dead: true}
)

func (w *world) want(addr string, want plan.Ejection, when string) {
	w.t.Helper()
	if got := w.ejectionOf("web", addr); got != want {
		w.t.Fatalf("%s: %s has %#v, want %#v", when, addr, got, want)
	}
}

func (w *world) wantNoneEver() {
	w.t.Helper()
	defer w.lock()()
	if w.ever > 0 || w.probes == 0 {
		w.t.Errorf("%d ejections after %d probes, want probes and no ejection", w.ever, w.probes)
	}
}

func (w *world) wantSuspect(addr string, want plan.NotEjected) {
	w.t.Helper()
	defer w.lock()()
	if got := w.suspects["web"][ip(addr)]; got != want {
		w.t.Errorf("%s is not ejected because %q, want %q", addr, got, want)
	}
}
