package outlier

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

const (
	listNodesEvery = 2 * time.Second
	// firstProbesPerPoll limits how many nodes that have never answered are probed in one poll, so that a large cluster
	// causes no burst.
	firstProbesPerPoll = 4
	// The pause between the probes of a node that has never answered grows fourfold up to a limit.
	firstNodePause, longestNodePause = time.Second, 30 * time.Minute
)

// nodeTable knows which other nodes have ever answered this one. A node that a firewall has always
// hidden is as silent as a dead one, so each node is probed until its first answer.
type nodeTable struct {
	store       *cluster.Store
	prober      *prober
	healthzPort uint16

	// Each node is either in answered or in unheard, by name.
	answered map[string]netip.Addr
	unheard  map[string]*unheardNode
	listedAt time.Time
}

type unheardNode struct {
	addr   netip.Addr
	probes probes // empty between two tries
	pauses wait.Backoff
	due    time.Time // of the next try; zero until the first try has failed
}

func newNodeTable(options Options, prober *prober) *nodeTable {
	return &nodeTable{
		store: options.Store, prober: prober, healthzPort: options.HealthzPort,
		answered: map[string]netip.Addr{}, unheard: map[string]*unheardNode{},
	}
}

// update probes a few of the nodes that have not answered yet. It first lists the cluster's Nodes again, if their number has
// changed or listNodesEvery has passed.
func (t *nodeTable) update(now time.Time) {
	kubelets := t.store.Peers().Kubelets
	if len(kubelets) != len(t.answered)+len(t.unheard) || now.Sub(t.listedAt) >= listNodesEvery {
		t.listedAt = now
		t.list(kubelets)
	}
	begun := 0
	for name, node := range t.unheard {
		switch outcome := node.probes.outcome(); {
		case outcome.hostIsUp():
			t.answered[name] = node.addr
			delete(t.unheard, name)
		case outcome == pending:
		case len(node.probes) > 0:
			node.probes = nil
			node.due = now.Add(node.pauses.Step())
		case begun < firstProbesPerPoll && !now.Before(node.due):
			begun++
			node.probes = t.probeUnheard(name, node)
		}
	}
}

// list adds the new nodes, and forgets those that have gone or have another address.
func (t *nodeTable) list(kubelets map[string]netip.AddrPort) {
	for name, addr := range t.answered {
		if kubelets[name].Addr() != addr {
			delete(t.answered, name)
		}
	}
	for name, node := range t.unheard {
		if kubelets[name].Addr() != node.addr {
			delete(t.unheard, name)
		}
	}
	for name, kubelet := range kubelets {
		if !t.hasAnswered(name) && t.unheard[name] == nil {
			t.unheard[name] = &unheardNode{
				addr:   kubelet.Addr(),
				pauses: wait.Backoff{Duration: firstNodePause, Factor: 4, Cap: longestNodePause, Steps: math.MaxInt},
			}
		}
	}
}

// probeUnheard probes a node that has never answered. The first try uses only the proxy's health port, if there is one,
// because the kubelet logs every connection that ends without a TLS handshake.
func (t *nodeTable) probeUnheard(name string, node *unheardNode) probes {
	if node.due.IsZero() && t.healthzPort != 0 {
		return t.prober.probe(node.addr, t.healthzPort)
	}
	return t.probeAllPorts(name)
}

func (t *nodeTable) hasAnswered(name string) bool {
	_, found := t.answered[name]
	return found
}

// probe starts the probes (TCP connections from this node) of another node. It returns nil if the node has never answered,
// because its silence would then prove nothing.
func (t *nodeTable) probe(name string) probes {
	if !t.hasAnswered(name) {
		return nil
	}
	return t.probeAllPorts(name)
}

// probeOther probes one node that has answered before, other than the named node. It picks the node at random, so that
// one dead node does not block every check.
func (t *nodeTable) probeOther(than string) probes {
	for name := range t.answered {
		if name != than {
			return t.probeAllPorts(name)
		}
	}
	return nil
}

// probeAllPorts probes a node on the proxy's health port, the kubelet's port and any API server's port. The address
// comes from the Node object and never from an EndpointSlice, which a tenant could write.
func (t *nodeTable) probeAllPorts(name string) probes {
	peers := t.store.Peers()
	kubelet, known := peers.Kubelets[name]
	if !known {
		return nil
	}
	// A firewall may close a control-plane node's other ports to workers.
	var apiPort uint16
	if i := slices.IndexFunc(peers.APIServer, func(server netip.AddrPort) bool { return server.Addr() == kubelet.Addr() }); i >= 0 {
		apiPort = peers.APIServer[i].Port()
	}
	return t.prober.probe(kubelet.Addr(), t.healthzPort, kubelet.Port(), apiPort)
}
