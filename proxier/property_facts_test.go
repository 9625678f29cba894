package proxier

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file adds the node's own facts to the histories, and Services that are too large.

var listenerPool = []host.Listener{
	rootListens(ipvs.TCP, "0.0.0.0:80"),
	rootListens(ipvs.TCP, publicIP+":80"),
	rootListens(ipvs.TCP, "[::]:30002"),
	rootListens(ipvs.UDP, nodeIP+":30001"),
	{Addr: netip.MustParseAddrPort("0.0.0.0:80"), Protocol: ipvs.UDP, UID: 1000},
}

// lateNodeIP is the address of a Node that joins and leaves. No Service names it.
const lateNodeIP = "192.168.0.3"

// drawHostNetworkSlice gives a Service endpoints on its own port of nodes' addresses.
func drawHostNetworkSlice(t *rapid.T, name, service string) *cluster.Slice {
	s := slice(service)
	s.Name = named(name)
	for i := range s.Ports {
		s.Ports[i].Port = 80
	}
	for _, addr := range pick(t, "host-network endpoints", []string{lateNodeIP}, []string{nodeIP}, []string{nodeIP, peerIP}) {
		e := pick(t, "conditions", ready, ready, terminating, notServing)(addr)
		e.Node = pick(t, "node", thisNode, otherNode)
		s.Endpoints = append(s.Endpoints, e)
	}
	return s
}

func drawFactStep(t *rapid.T) step {
	switch pick(t, "fact", "late Node", "listeners", "late Node", "unreadable listeners", "kernel", "modules", "too large") {
	case "late Node":
		return step{"a Node joins or leaves", (*history).toggleLateNode}
	case "listeners":
		return drawListeners(t)
	case "unreadable listeners":
		return step{"the listeners cannot be read", (*history).failToListListeners}
	case "kernel":
		scheduler := pick(t, "missing scheduler", "", "mh", "sh", "wrr")
		tunnelFault := pick(t, "tunnel fault", nil, errors.New("no tunnel"))
		what := fmt.Sprintf("restart on a kernel without %q, with the tunnel fault %v", scheduler, tunnelFault)
		return step{what, func(h *history) { h.loseModules(scheduler, tunnelFault) }}
	case "modules":
		return step{"the missing modules are installed", (*history).installModules}
	default:
		s := drawService(t, pick(t, "Service", serviceNames...))
		return step{fmt.Sprintf("too large a version of %+v", *s), func(h *history) { h.outgrow(s) }}
	}
}

func drawListeners(t *rapid.T) step {
	sockets := someOf(t, "listener", listenerPool)
	firstSourcePort := pick[uint16](t, "first source port", 1, 1024, 32768)
	what := fmt.Sprint("listeners ", sockets, " with source ports from ", firstSourcePort)
	return step{what, func(h *history) { h.listen(sockets, firstSourcePort) }}
}

func (h *history) toggleLateNode() {
	next := h.peers
	next.Addrs = maps.Clone(next.Addrs)
	if _, joined := next.Addrs[ip(lateNodeIP)]; joined {
		delete(next.Addrs, ip(lateNodeIP))
	} else {
		next.Addrs[ip(lateNodeIP)] = struct{}{}
	}
	h.expectChange([]change{putPeers(next)})
	h.apply(putPeers(next))
}

func (h *history) listen(sockets []host.Listener, firstSourcePort uint16) {
	edit := func(p *fakePorts) {
		p.sockets = sockets
		p.firstSourcePort = firstSourcePort
	}
	h.expectChange([]change{func(future *rig) { future.host.editPorts(edit) }})
	h.host.editPorts(edit)
	h.wait(daemonTick)
}

// failToListListeners sets no new goal, so watchWrites allows no Service a daemon's port.
func (h *history) failToListListeners() {
	h.host.editPorts(func(p *fakePorts) { p.listErr = unix.ENOBUFS })
	h.wait(2 * daemonTick)
	h.host.editPorts(func(p *fakePorts) { p.listErr = nil })
}

// loseModules restarts the proxy, which asks only once for a module that is there.
func (h *history) loseModules(scheduler string, tunnelFault error) {
	if h.fake == nil {
		return
	}
	h.stop()
	h.fake.change(func() {
		h.fake.lacks = scheduler
		h.fake.tunnelFault = tunnelFault
	})
	h.restart(nil)
}

func (h *history) installModules() {
	if h.fake == nil {
		return
	}
	h.fake.change(func() {
		h.fake.lacks = ""
		h.fake.tunnelFault = nil
	})
	h.expectChange(nil)
	h.wait(syncPeriod)
}

// outgrow puts a Service past the limit. Its last good state is one that no fresh start
// writes, so the goals say nothing until settle has put the given version in its place.
func (h *history) outgrow(good *cluster.Service) {
	huge := *good
	huge.Ports = slices.Clone(good.Ports)
	huge.ExternalIPs = slices.Clone(good.ExternalIPs)
	morePorts(250)(&huge)
	for i, addr := range madeUp(1, 250) {
		huge.ExternalIPs = append(huge.ExternalIPs, addr, ip(fmt.Sprintf("2001:db8:1::%x", i+1)))
	}
	h.ignoreGoals()
	h.tooLarge[&huge] = good
	h.apply(put(&huge))
}

// shrink ends what outgrow began, for the Services that have not changed since.
func (h *history) shrink() {
	for _, name := range serviceNames {
		if good := h.tooLarge[h.services[named(name)]]; good != nil {
			h.expectChange([]change{put(good)})
			h.apply(put(good))
		}
	}
	clear(h.tooLarge)
}

// checkPlans wants each plan to be what the dump would make of the proxy's view: none is stale, and the view lacks nothing.
func (h *history) checkPlans() {
	var stale []cluster.Name
	h.betweenSyncs(func() {
		table := h.proxier.services
		for name, s := range table.byName {
			in := plan.Input{Service: s.object, Slices: s.slices, Others: h.store.Others(s.object), Ejections: h.proxier.features.describe(name).Ejections}
			if table.node.Peers.Known && !reflect.DeepEqual(plan.For(in, table.node).Frontends, s.plan.Frontends) {
				stale = append(stale, name)
			}
		}
	})
	if len(stale) > 0 {
		h.t.Fatalf("the plans of %v are not those of the node as it is now", stale)
	}
}
