package outlier

import (
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file lets a silent node speak for all its endpoints. They are ejected together, even those that no client has tried,
// and the node is then probed in their place.

const (
	// endpointsProbedWithNode is how many of a node's endpoints are probed before all are ejected.
	endpointsProbedWithNode = 3
	// maxUnconfirmedNodes bounds the nodes that are checked for the first time at once. Each costs a search of all slices.
	maxUnconfirmedNodes = 8
	// pauseAfterNodeAnswer keeps a slow node from being checked at every poll.
	pauseAfterNodeAnswer = 2 * time.Second
	// pauseAfterNoVerdict is the pause after a round that found the node silent, but could not call it dead.
	pauseAfterNoVerdict = 10 * time.Second
)

type nodeState uint8

const (
	// unconfirmed lasts for the first round of probes. The node's endpoints begin no checks of their own meanwhile.
	unconfirmed nodeState = iota
	// confirmed means that the node's endpoints are ejected. The rounds go on until something answers.
	confirmed
	// firewalled means that an endpoint on the node has answered, and the node has not. So its silence says nothing about
	// its other endpoints. The rounds go on until the node answers.
	firewalled
	// ended only keeps another check of the node from beginning before due.
	ended
)

// nodeCheck tests whether another node is dead. It is, if neither the node nor any endpoint on it answers a probe or a client.
type nodeCheck struct {
	name  string
	state nodeState
	began time.Time
	// endpoints are those that were on the node at began, in random order. The kernel records their answers to clients.
	endpoints []serviceEndpoint
	// probed counts the probes of endpoints, which take turns.
	probed int

	round *nodeRound // nil between rounds
	due   time.Time  // of the next round
}

// nodeRound is one round of probes: of the node, of a few endpoints on it, and in the first round of a third node.
type nodeRound struct {
	began                      time.Time
	node, endpoints, otherNode probes
}

func (r *nodeRound) isPending() bool {
	return slices.ContainsFunc([]probes{r.node, r.endpoints, r.otherNode}, func(p probes) bool { return p.outcome() == pending })
}

// checkNodes advances the checks of nodes. It then begins one for each node that has left an endpoint's check waiting since the last poll.
func (d *detector) checkNodes(records []*record, now time.Time) {
	ejectedWith := map[string][]*record{}
	for _, r := range records {
		if r.isEjected() && r.ejection.nodeIsDead {
			ejectedWith[r.endpoint.Node] = append(ejectedWith[r.endpoint.Node], r)
		}
	}
	room := maxUnconfirmedNodes
	for _, n := range d.nodeChecks {
		d.advanceNodeCheck(n, ejectedWith[n.name], now)
		if n.state == unconfirmed {
			room--
		}
	}
	for _, r := range records {
		if room > 0 && r.check != nil && r.check.waitsForNode(now) && d.nodeChecks[r.endpoint.Node] == nil {
			d.beginNodeCheck(r.endpoint.Node, r.check.otherNode, now)
			room--
		}
	}
}

// waitsForNode reports whether the suspect's node has not answered a probe from an earlier poll, while any third node has.
func (c *check) waitsForNode(now time.Time) bool {
	return c.node.outcome() == pending && c.nodeProbedAt.Before(now) && (len(c.otherNode) == 0 || c.otherNode.outcome().hostIsUp())
}

// beginNodeCheck starts the first round. otherNode is empty, or holds the probes that a third node has just answered.
func (d *detector) beginNodeCheck(node string, otherNode probes, now time.Time) {
	if len(otherNode) == 0 {
		otherNode = d.nodes.probeOther(node, now)
	}
	n := &nodeCheck{name: node, began: now, endpoints: d.services.endpointsOn(node)}
	n.round = &nodeRound{
		began:     now,
		node:      d.nodes.probe(node, allTries, now),
		endpoints: d.probeEndpoints(n, endpointsProbedWithNode),
		otherNode: otherNode,
	}
	d.nodeChecks[node] = n
}

// probeEndpoints probes the node's next endpoints that have a TCP port, up to count of them.
func (d *detector) probeEndpoints(n *nodeCheck, count int) (all probes) {
	for i := 0; i < len(n.endpoints) && len(all) < count; i++ {
		e := n.endpoints[n.probed%len(n.endpoints)]
		n.probed++
		all = append(all, d.prober.probe(oneTry, e.addr, e.tcpPort)...)
	}
	return all
}

// advanceNodeCheck updates a node's check with the latest answers. ejected are the endpoints that were ejected while the node was silent.
func (d *detector) advanceNodeCheck(n *nodeCheck, ejected []*record, now time.Time) {
	switch {
	case n.state == ended:
		if !now.Before(n.due) {
			delete(d.nodeChecks, n.name)
		}
	case n.round != nil && n.round.node.outcome().hostIsUp():
		n.end(now.Add(pauseAfterNodeAnswer)) // each ejected endpoint now checks itself, and so finds that the node answers
	case !d.nodes.hasAnswered(n.name), n.state == confirmed && len(ejected) == 0:
		n.end(now)
	case d.endpointAnswers(n):
		*n = nodeCheck{name: n.name, state: firewalled, due: now}
		for _, r := range ejected {
			r.neighbourAnswered(now)
		}
	case n.round == nil && !now.Before(n.due):
		n.round = &nodeRound{began: now, node: d.nodes.probe(n.name, oneTry, now), endpoints: d.probeEndpoints(n, 1)}
	case n.round != nil && !n.round.isPending():
		d.endRound(n, ejected, now)
	}
}

func (n *nodeCheck) end(due time.Time) { *n = nodeCheck{name: n.name, state: ended, due: due} }

// endpointAnswers reports whether any endpoint on the node has answered a probe or a client since the check began.
func (d *detector) endpointAnswers(n *nodeCheck) bool {
	return n.round != nil && n.round.endpoints.outcome().hostIsUp() ||
		slices.ContainsFunc(n.endpoints, func(e serviceEndpoint) bool { return d.answeredSince(e.addr, n.began) })
}

// endRound ends a round in which neither the node nor an endpoint on it has answered.
func (d *detector) endRound(n *nodeCheck, ejected []*record, now time.Time) {
	round := n.round
	n.round = nil
	n.due = now.Add(pauseWhileEjected)
	isSilent := round.node.outcome() == silent
	reachesOthers := round.otherNode.outcome().hostIsUp()
	mayBeCutOff := !reachesOthers && (len(round.otherNode) > 0 || now.Before(d.suspendedUntil))
	switch {
	case n.state == firewalled:
		n.due = now.Add(pauseAfterNoVerdict)
	case n.state == confirmed && isSilent:
		for _, r := range ejected {
			if !r.isHeld() {
				r.stayedSilent(round.began, now)
			}
		}
	case n.state == confirmed: // this node could not send the probe
	case !isSilent || mayBeCutOff:
		n.end(now.Add(pauseAfterNoVerdict))
	default:
		n.state = confirmed
		d.ejectEndpointsOn(n, reachesOthers, now)
	}
}

// ejectEndpointsOn ejects the endpoints of a dead node. Unless a third node has answered, this node may be the one that is cut
// off. A Service that has most of its endpoints on the silent node is then left to the checks of its endpoints.
func (d *detector) ejectEndpointsOn(n *nodeCheck, reachesOthers bool, now time.Time) {
	type family struct {
		service *service
		index   int
	}
	onNode := map[family][]*record{}
	for _, e := range n.endpoints {
		if r := d.services.recordOf(e.service, e.addr); r != nil && r.endpoint.Node == n.name {
			key := family{r.service, familyIndex(e.addr)}
			onNode[key] = append(onNode[key], r)
		}
	}
	a := assessment{evidence: plan.NodeSilent, trialAfter: trialAfter, nodeIsDead: true, notThisNode: reachesOthers}
	for key, records := range onNode {
		if !reachesOthers && 2*len(records) > key.service.ready[key.index] {
			continue
		}
		for _, r := range records {
			if !r.isEjected() {
				r.ejectWithNode(a, n.began, now)
			}
		}
	}
}

// nodeSpeaksFor reports whether the check of an endpoint's node stands in for the endpoint's own checks.
func (d *detector) nodeSpeaksFor(r *record) bool {
	n := d.nodeChecks[r.endpoint.Node]
	if n == nil || r.isHeld() {
		return false
	}
	return n.state == unconfirmed || n.state == confirmed && r.isEjected() && r.ejection.nodeIsDead
}

// addrsOnCheckedNodes returns the addresses whose answers to clients would show that a silent node lives.
func (d *detector) addrsOnCheckedNodes() (addrs []netip.Addr) {
	for _, n := range d.nodeChecks {
		for _, e := range n.endpoints {
			addrs = append(addrs, e.addr)
		}
	}
	return addrs
}
