package proxier

import (
	"fmt"
	"hash/crc32"
	"maps"
	"net/netip"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
)

// The pools are small, so that Services clash and share all the time.
var (
	serviceNames = []string{"kubernetes", "web", "api"} // the first is urgent
	protocols    = []ipvs.Protocol{ipvs.TCP, ipvs.UDP, ipvs.SCTP}
	externalPool = ips(publicIP, "2001:db8::1", nodeIP, peerIP, webIP)
	localPool    = ips(nodeIP, "fd00::1", publicIP)
	podPools     = [][]netip.Addr{ips(podA, podB, podC), ips("fd00:244::1", "fd00:244::2")}
	rangePool    = []netip.Prefix{
		netip.MustParsePrefix("192.168.0.0/16"), netip.MustParsePrefix("198.51.100.0/24"),
		netip.MustParsePrefix("fd00::/64"), cluster.NoSource4, netip.MustParsePrefix("::/0"),
	}
	balancingPool = []cluster.Balancing{
		{}, {}, {Scheduler: "mh"}, {Scheduler: "sh"}, {SlowStart: 9 * time.Second, DrainTimeout: new(time.Second)},
		{Weights: []cluster.WeightRule{{Subject: cluster.NodeName, Pattern: thisNode, Weight: 0}}},
		{Weights: []cluster.WeightRule{{Subject: cluster.NodeName, Pattern: thisNode, Weight: 33}}, SlowStart: 5 * time.Second},
		{Weights: []cluster.WeightRule{{Subject: cluster.SameNode, Share: 8000}}, SlowStart: 5 * time.Second},
		{Weights: []cluster.WeightRule{{Subject: cluster.ServiceName, Pattern: "api", Share: 1000}}, Scheduler: "sed"},
		{Weights: []cluster.WeightRule{{Subject: cluster.ServiceName, Pattern: "web", Share: 3000}, {Subject: cluster.SameNode, Share: 500}}, Scheduler: "sh"},
	}
)

func pick[T any](t *rapid.T, label string, pool ...T) T {
	return rapid.SampledFrom(pool).Draw(t, label)
}

func someOf[T any](t *rapid.T, label string, pool []T) []T {
	return slices.DeleteFunc(slices.Clone(pool), func(T) bool { return !rapid.Bool().Draw(t, label) })
}

func drawService(t *rapid.T, name string) *cluster.Service {
	n := slices.Index(serviceNames, name) + pick(t, "ClusterIP", 1, 11)
	v4 := ip(fmt.Sprint("10.96.0.", n))
	v6 := ip(fmt.Sprint("fd00:96::", n))
	s := &cluster.Service{Name: named(name), UID: pick(t, "UID", "1", "2"), Created: pick[int64](t, "created", 1, 2)}
	s.Skip = pick(t, "skip", 0, 0, 0, 0, 0, 0, 0, cluster.SkipHeadless)
	if s.Skip != 0 {
		return s
	}
	s.ClusterIPs = pick(t, "families", []netip.Addr{v4}, []netip.Addr{v4, v6}, []netip.Addr{v6})
	for _, protocol := range pick(t, "protocols", protocols[:1], protocols[:2], protocols[1:]) {
		s.Ports = append(s.Ports, cluster.ServicePort{Port: 80, Protocol: protocol, NodePort: pick[uint16](t, "NodePort", 0, 30001, 30002)})
	}
	s.ExternalIPs = someOf(t, "external IP", externalPool)
	for _, addr := range someOf(t, "ingress", externalPool[:4]) {
		s.Ingress = append(s.Ingress, cluster.Ingress{Addr: addr, Proxied: pick(t, "proxied", false, false, false, true)})
	}
	s.SourceRanges = someOf(t, "source range", rangePool)
	s.InternalLocal = pick(t, "internal Local", false, false, true)
	s.ExternalLocal = pick(t, "external Local", false, true)
	s.HealthCheckPort = pick[uint16](t, "health check", 0, 31001, 31002)
	s.AffinitySeconds = pick[uint32](t, "affinity", 0, 60)
	s.Balancing = pick(t, "annotations", balancingPool...)
	s.Balancing.OutlierDetection = pick(t, "outlier detection", nil, new(true))
	s.Balancing.Direct = pick(t, "direct", false, true)
	s.Balancing.UDPPerPacket = pick(t, "per packet", false, true)
	s.Balancing.Offload = pick(t, "offload", false, true)
	s.Balancing.SourceRanges = pick(t, "annotated ranges", nil, nil, rangePool[:3], rangePool[3:])
	s.Balancing.NodeSelector = pick(t, "node selector", nil, nil, edgeNodes)
	s.Balancing.PortRanges = pick(t, "port ranges", portRangeChoices...)
	s.Balancing.Ping = pick(t, "ping", false, true)
	return s
}

func drawSlice(t *rapid.T, name, service string) *cluster.Slice {
	if pick(t, "host network", false, false, false, true) {
		return drawHostNetworkSlice(t, name, service)
	}
	s := slice(service)
	s.Name = named(name)
	hinted := pick(t, "hinted", false, true)
	for _, addr := range someOf(t, "endpoint", pick(t, "family", podPools...)) {
		e := pick(t, "conditions", ready, ready, terminating, notServing)(addr.String())
		e.Node = pick(t, "node", thisNode, otherNode)
		if hinted {
			e = forZone(pick(t, "zone", "east", "west"), e)
		}
		s.Endpoints = append(s.Endpoints, e)
	}
	return s
}

// step is one event in the life of a node.
type step struct {
	what string
	do   func(*history)
}

func (s step) GoString() string { return s.what }

func drawChange(t *rapid.T) (string, change) {
	service := pick(t, "Service", serviceNames...)
	sliceName := pick(t, "slice", service+"-1", service+"-2", "wanderer")
	switch pick(t, "change", "Service", "slice", "slice", "Service", "no Service", "no slice", "Node", "peers") {
	case "Service":
		s := drawService(t, service)
		return fmt.Sprintf("%+v", *s), put(s)
	case "slice":
		s := drawSlice(t, sliceName, service)
		return fmt.Sprintf("slice %s of %s: %v", sliceName, service, s.Endpoints), putSlice(s)
	case "no Service":
		return "delete " + service, remove(service)
	case "no slice":
		return "delete slice " + sliceName, removeSlice(named(sliceName))
	case "Node":
		node := &cluster.Node{Zone: pick(t, "zone", "east", "west"), Addrs: someOf(t, "address", localPool), PodCIDRs: someOf(t, "pod range", rangePool[:3])}
		node.Labels = pick(t, "labels", nil, edgeLabel)
		return fmt.Sprintf("Node %+v", *node), putNode(node)
	default:
		others := peers(someOf(t, "peer", externalPool)...)
		others.Sources = slices.SortedFunc(maps.Keys(others.Addrs), netip.Addr.Compare)
		others.PodCIDRs = someOf(t, "peer's pod range", rangePool[:3])
		others.Known = pick(t, "listed", true, true, true, false)
		if _, isPeer := others.Addrs[ip(peerIP)]; isPeer && pick(t, "API server", false, true) {
			others.APIServer = []netip.AddrPort{tcp(peerIP).Addr}
		}
		return fmt.Sprintf("peers %+v", others), putPeers(others)
	}
}

func drawChanges(t *rapid.T) (what string, changes []change) {
	for range rapid.IntRange(1, 3).Draw(t, "changes") {
		text, c := drawChange(t)
		what = what + "\n\t" + text
		changes = append(changes, c)
	}
	return what, changes
}

func drawStep(t *rapid.T) step {
	n := rapid.IntRange(0, 999).Draw(t, "n")
	switch pick(t, "step", "change", "change", "faults", "settle", "change", "restart", "wait", "local", "drift", "connections", "take-over", "silence", "fact", "fact", "fact") {
	case "fact":
		return drawFactStep(t)
	case "change":
		what, changes := drawChanges(t)
		return step{"change" + what, func(h *history) { h.expectChange(changes); h.apply(changes...) }}
	case "restart":
		what, changes := drawChanges(t)
		return step{"restart" + what, func(h *history) { h.restart(changes) }}
	case "take-over":
		return step{"take over from kube-proxy's iptables mode", (*history).takeOver}
	case "silence":
		pods := someOf(t, "silent pod", slices.Concat(podPools...))
		return step{fmt.Sprint("silence of ", pods), func(h *history) { h.silence(pods, time.Duration(n)*25*time.Millisecond) }}
	case "local":
		addrs := someOf(t, "address", localPool)
		return step{fmt.Sprint("local addresses ", addrs), func(h *history) { h.moveTo(addrs) }}
	case "faults":
		return step{fmt.Sprint("faults ", n), func(h *history) { h.faults = randomFaults(n); h.tap.setFault(h.faults) }}
	case "wait":
		return step{"wait", func(h *history) { h.wait(time.Duration(n) * 20 * time.Millisecond) }}
	case "drift":
		kind := rapid.IntRange(0, len(damages)-1).Draw(t, "damage")
		return step{fmt.Sprint(damages[kind].name, " ", n), func(h *history) { h.drift(damages[kind], n) }}
	case "connections":
		pod := pick(t, "pod", podA, podB, podC)
		return step{"connections to " + pod, func(h *history) {
			if h.fake != nil {
				h.fake.setConnections(pod, 1, 0)
			}
		}}
	default:
		return step{"settle", (*history).settle}
	}
}

// histories start with every Service present, since an empty cluster shows little.
var histories = rapid.Custom(func(t *rapid.T) []step {
	what := "start"
	changes := []change(nil)
	for _, name := range serviceNames {
		service := drawService(t, name)
		endpoints := drawSlice(t, name+"-1", name)
		what += fmt.Sprintf("\n\t%+v %v", *service, endpoints.Endpoints)
		changes = append(changes, put(service), putSlice(endpoints))
	}
	perSync := pick(t, "backlog per sync", objectsPerSync, 3)
	first := step{fmt.Sprint(what, "\n\tbacklog per sync: ", perSync), func(h *history) { h.objectsPerSync = perSync; h.restart(changes); h.settle() }}
	return append([]step{first, drawListeners(t)}, rapid.SliceOfN(rapid.Custom(drawStep), 8, 25).Draw(t, "steps")...)
})

// randomFaults fails a quarter of all calls. It goes by their text, so the order of calls does not matter.
func randomFaults(seed int) func(string) fault {
	return func(text string) fault {
		return [8]fault{refused, lostReply}[crc32.ChecksumIEEE(fmt.Append(nil, text, seed))%8]
	}
}

// damage is something that another program does to the kernel. n picks its victim.
type damage struct {
	name string
	do   func(r *rig, d dump, n int)
}

// nth returns one of the items, or none if there are none.
func nth[T any](items []T, n int) []T {
	if len(items) == 0 {
		return nil
	}
	return items[n%len(items):][:1]
}

func onVirtual(op ipvs.Op) func(*rig, dump, int) {
	return func(r *rig, d dump, n int) {
		for _, virtual := range nth(d.virtuals, n) {
			op := op
			op.Key = virtual.Key
			if virtual.Key.Fwmark != 0 {
				op.Settings.Flags = virtual.Settings.Flags & ipvs.Sched3 // without that flag, a restarted proxy takes a pool for a neighbour's
			}
			r.tamper(op)
		}
	}
}

func onReal(op ipvs.Op) func(*rig, dump, int) {
	return func(r *rig, d dump, n int) {
		for _, virtual := range nth(d.virtuals, n) {
			for _, server := range nth(d.reals[virtual.Key], n) {
				op.Key = virtual.Key
				op.Real = server.Addr
				r.tamper(op)
			}
		}
	}
}

var damages = []damage{
	{"virtual server deleted", onVirtual(ipvs.Op{Verb: ipvs.DeleteVirtual})},
	{"scheduler changed", onVirtual(ipvs.Op{Verb: ipvs.UpdateVirtual, Settings: ipvs.Settings{Scheduler: "lc"}})},
	{"real server deleted", onReal(ipvs.Op{Verb: ipvs.DeleteReal})},
	{"weight changed", onReal(ipvs.Op{Verb: ipvs.UpdateReal, Weight: 7})},
	{"address unbound", func(r *rig, d dump, n int) { r.tap.inner.Device.Unbind(nth(d.addrs, n)) }},
	{"route removed", func(r *rig, d dump, n int) { r.tap.inner.Device.RemoveSourceRoutes(nth(d.routes, n)) }},
	{"element removed", func(r *rig, d dump, n int) { r.tap.inner.Rules.Remove(nth(d.elements, n)) }},
	{"set entry deleted", func(r *rig, d dump, n int) {
		for _, m := range nth(d.entries, n) {
			r.tap.inner.Sets.Apply([]ipset.Op{{Set: m.Set.Set(), Entry: m.Entry, Delete: true}})
		}
	}},
	{"strays added", func(r *rig, _ dump, _ int) {
		k := r.tap.inner
		key := tcp("10.96.9.9")
		k.IPVS.Apply([]ipvs.Op{{Verb: ipvs.CreateVirtual, Key: key, Settings: ipvs.Settings{Scheduler: "rr"}}})
		k.Device.Bind([]netip.Addr{key.Addr.Addr()})
		k.Sets.Apply([]ipset.Op{{Set: guardOf(key).Set.Set(), Entry: guardOf(key).Entry}})
		k.Rules.Add([]netfilter.Element{{Set: netfilter.Refused, Key: key}})
	}},
	{"real server made anew", func(r *rig, d dump, n int) {
		for _, virtual := range nth(d.virtuals, n) {
			for _, s := range nth(d.reals[virtual.Key], n) {
				r.tamper(ipvs.Op{Verb: ipvs.DeleteReal, Key: virtual.Key, Real: s.Addr},
					ipvs.Op{Verb: ipvs.CreateReal, Key: virtual.Key, Real: s.Addr, Weight: s.Weight, Forwarding: s.Forwarding})
			}
		}
	}},
	{"tunnel deleted", func(r *rig, _ dump, n int) { _ = r.tunnels.Device(n%2 == 1).Delete() }},
	{"device deleted", func(r *rig, _ dump, _ int) { r.deleteDevice() }},
	{"firewall flushed", func(r *rig, _ dump, _ int) { r.flushFirewall() }},
}
