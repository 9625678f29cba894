package outlier

import (
	"maps"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

const (
	listNodesEvery = time.Minute
	// firstProbesPerPoll limits how many nodes that have never answered are probed in one poll, so that a large cluster
	// causes no burst.
	firstProbesPerPoll = 4
	// A node that answers is probed only once, but one behind a firewall is probed again and again. So the probes that
	// get no answer have a lower limit.
	silentProbesPerSecond, silentProbesBurst = 1, 32
	// The pause between the probes of a node that has never answered grows fourfold up to a limit.
	firstNodePause, longestNodePause = time.Second, 30 * time.Minute
)

// nodeTable knows which other nodes have ever answered this one. A node that a firewall has always
// hidden is as silent as a dead one, so each node is probed until its first answer.
type nodeTable struct {
	store       *cluster.Store
	prober      *prober
	healthzPort uint16

	// peers is the store's value at the latest poll.
	peers cluster.Peers
	// byName was made from the peers at listedAt.
	byName   map[string]*otherNode
	listedAt time.Time
	// Each node is in one of these lists. waiting is sorted by due.
	waiting, probing, answered []*otherNode
	silentProbes               *rate.Limiter
}

type otherNode struct {
	name        string
	addr        netip.Addr
	hasAnswered bool

	// These fields are used until the first answer.
	probes probes
	pauses wait.Backoff
	due    time.Time // of the next try; zero until the first try has failed
}

func newNodeTable(options Options, prober *prober) *nodeTable {
	return &nodeTable{
		store: options.Store, prober: prober, healthzPort: options.HealthzPort,
		byName: map[string]*otherNode{}, silentProbes: rate.NewLimiter(silentProbesPerSecond, silentProbesBurst),
	}
}

// update probes a few of the nodes that have not answered yet. It first lists the cluster's Nodes again, if their number has
// changed or listNodesEvery has passed. Without that listing, its work does not grow with the number of nodes.
func (t *nodeTable) update(now time.Time) {
	t.peers = t.store.Peers()
	if len(t.peers.Kubelets) != len(t.byName) || now.Sub(t.listedAt) >= listNodesEvery {
		t.listedAt = now
		t.list()
	}
	t.collectFirstProbes(now)
	for range firstProbesPerPoll {
		if len(t.waiting) == 0 || now.Before(t.waiting[0].due) || t.silentProbes.TokensAt(now) < 1 {
			break
		}
		node := t.waiting[0]
		t.waiting = t.waiting[1:]
		node.probes = t.probeUnheard(node)
		t.probing = append(t.probing, node)
	}
}

// collectFirstProbes moves each node whose probes have ended from probing to answered or to waiting.
func (t *nodeTable) collectFirstProbes(now time.Time) {
	var stillProbing []*otherNode
	for _, node := range t.probing {
		switch outcome := node.probes.outcome(); {
		case outcome == pending:
			stillProbing = append(stillProbing, node)
			continue
		case outcome.hostIsUp():
			node.hasAnswered = true
			t.answered = append(t.answered, node)
		default:
			t.silentProbes.ReserveN(now, 1)
			node.due = now.Add(node.pauses.Step())
			i, _ := slices.BinarySearchFunc(t.waiting, node.due, func(other *otherNode, due time.Time) int { return other.due.Compare(due) })
			t.waiting = slices.Insert(t.waiting, i, node)
		}
		node.probes = nil
	}
	t.probing = stillProbing
}

// list adds the new nodes, and forgets those that have gone or have another address.
func (t *nodeTable) list() {
	maps.DeleteFunc(t.byName, func(_ string, node *otherNode) bool { return t.isGone(node) })
	t.waiting = slices.DeleteFunc(t.waiting, t.isGone)
	t.probing = slices.DeleteFunc(t.probing, t.isGone)
	t.answered = slices.DeleteFunc(t.answered, t.isGone)
	var joined []*otherNode
	for name, kubelet := range t.peers.Kubelets {
		if t.byName[name] == nil {
			t.byName[name] = &otherNode{
				name: name, addr: kubelet.Addr(),
				pauses: wait.Backoff{Duration: firstNodePause, Factor: 4, Cap: longestNodePause, Steps: math.MaxInt},
			}
			joined = append(joined, t.byName[name])
		}
	}
	t.waiting = slices.Insert(t.waiting, 0, joined...)
}

func (t *nodeTable) isGone(node *otherNode) bool {
	kubelet, found := t.peers.Kubelets[node.name]
	return !found || kubelet.Addr() != node.addr
}

// probeUnheard probes a node that has never answered. The first try uses only the proxy's health port, if there is one,
// because the kubelet logs every connection that ends without a TLS handshake.
func (t *nodeTable) probeUnheard(node *otherNode) probes {
	switch {
	case t.isGone(node):
		return nil
	case node.due.IsZero() && t.healthzPort != 0:
		return t.prober.probe(oneTry, node.addr, t.healthzPort)
	default:
		return t.prober.probe(oneTry, node.addr, t.ports(node)...)
	}
}

func (t *nodeTable) hasAnswered(name string) bool {
	node := t.byName[name]
	return node != nil && node.hasAnswered && !t.isGone(node)
}

// probe returns probes (TCP connections from this node) of another node that began at since or later. It returns nil if the
// node has never answered, because its silence would then prove nothing.
func (t *nodeTable) probe(name string, tries tries, since time.Time) probes {
	if !t.hasAnswered(name) {
		return nil
	}
	node := t.byName[name]
	return t.prober.probeUnlessAnswered(since, tries, node.addr, t.ports(node)...)
}

// probeOther probes one node that has answered before, other than the named node. It picks the node at random, so that
// one dead node does not block every check.
func (t *nodeTable) probeOther(than string, now time.Time) probes {
	start := rand.IntN(max(1, len(t.answered))) //nolint:gosec // the choice need not be secret
	for i := range t.answered {
		if node := t.answered[(start+i)%len(t.answered)]; node.name != than && !t.isGone(node) {
			return t.probe(node.name, allTries, now)
		}
	}
	return nil
}

// ports returns the ports on which a node is probed: the proxy's health port, the kubelet's port and any API server's port.
// The node's address comes from the Node object and never from an EndpointSlice, which a tenant could write.
func (t *nodeTable) ports(node *otherNode) []uint16 {
	// A firewall may close a control-plane node's other ports to workers.
	var apiPort uint16
	if i := slices.IndexFunc(t.peers.APIServer, func(server netip.AddrPort) bool { return server.Addr() == node.addr }); i >= 0 {
		apiPort = t.peers.APIServer[i].Port()
	}
	return []uint16{t.healthzPort, t.peers.Kubelets[node.name].Port(), apiPort}
}
