package plan

import (
	"hash/fnv"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/internal/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// The scheduler flags as sh and mh read them.
const (
	flagFallback = ipvs.Sched1 // pass over a real server of weight 0 instead of refusing its clients
	flagPort     = ipvs.Sched2 // hash the client's port as well as its address
)

// settingsFor gives the settings that all of a Service's virtual servers share.
func settingsFor(service *cluster.Service, node *Node) ipvs.Settings {
	settings := ipvs.Settings{Scheduler: node.Scheduler}
	switch settings.Scheduler {
	case "sh":
		settings.Flags = flagFallback
	case "mh":
		settings.Flags = flagFallback | flagPort
	}
	if service.AffinitySeconds != 0 {
		settings.Flags |= ipvs.Persistent
		settings.Timeout = service.AffinitySeconds
	}
	return settings
}

// Rank orders the real servers that are added to a virtual server together;
// equal ranks go by address. Each node has an order of its own, or all would
// send their first connections to the same endpoint. The hashing schedulers
// need the opposite, the same table on every node.
func Rank(nodeName, scheduler string, addr netip.AddrPort) uint64 {
	if scheduler == "sh" || scheduler == "mh" || scheduler == "dh" {
		return 0
	}
	ip := addr.Addr().As16()
	hash := fnv.New64a()
	_, _ = hash.Write(ip[:])
	_, _ = hash.Write([]byte{byte(addr.Port() >> 8), byte(addr.Port())})
	_, _ = hash.Write([]byte(nodeName))
	// FNV leaves the high bits almost untouched by the last bytes, and node
	// names often differ only there.
	sum := hash.Sum64()
	return (sum ^ sum>>32) * 0x9e3779b97f4a7c15
}
