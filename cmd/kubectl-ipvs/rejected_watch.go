package main

import (
	"context"
	"errors"
	"hash/maphash"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

const (
	// A watch asks each node every minPollPeriod. In a large cluster it waits longer: pollTimePerNode for each node.
	minPollPeriod   = 2 * time.Second
	pollTimePerNode = 30 * time.Millisecond
	// printPeriod is how long a watch gathers new rejections before it prints them.
	printPeriod = 500 * time.Millisecond
	// relistPeriod is how often a watch lists the proxy pods again, and at most how often it lists the clients' pods.
	relistPeriod = 30 * time.Second
)

// rejectionWatch is the state of "rejected --watch".
type rejectionWatch struct {
	*fleet
	scope scope

	// packets has the counts in each node's last answer. The inner key is the hash of a rejectionKey, to save memory.
	packets map[string]map[uint64]uint64
	seed    maphash.Seed
	// unprinted holds the rejections that are new since the last print.
	unprinted rejectionSums

	// trouble has the last warning about each node, so that a warning is printed once. warnings holds those to print.
	trouble  map[string]string
	warnings remarks

	clients       map[netip.Addr]clientName
	clientsListed time.Time
}

// polled is one answer of one node.
type polled struct {
	node   string
	answer *output.Rejections
	err    error
}

// watchRejected prints the recent rejections and then the new ones, until ctx ends.
func (f *fleet) watchRejected(ctx context.Context, s scope) error {
	w := &rejectionWatch{fleet: f, scope: s, packets: map[string]map[uint64]uint64{}, seed: maphash.MakeSeed(), trouble: map[string]string{}}
	for {
		if err := w.poll(ctx); err != nil || ctx.Err() != nil {
			return err
		}
		if found, err := f.findProxies(ctx, f.api, ""); err == nil {
			w.fleet = found
		} else if ctx.Err() == nil {
			printLine(f.stderr, "Cannot refresh the list of proxy pods, so the old list stays in use: %v", err)
		}
	}
}

// poll asks the nodes for about relistPeriod. Each node has a loop of its own, so a silent node delays no other.
func (w *rejectionWatch) poll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, max(relistPeriod, 2*w.nodeTimeout))
	var loops sync.WaitGroup
	defer loops.Wait()
	defer cancel()
	answers := make(chan polled)
	for _, pod := range w.pods {
		loops.Go(func() { w.pollNode(ctx, pod, answers) })
	}

	ticker := time.NewTicker(printPeriod)
	defer ticker.Stop()
	// first covers the first answer of each node. It tells whether the watch can show anything at all.
	var first coverage
	heard := map[string]bool{}
	for {
		select {
		case p := <-answers:
			w.record(p)
			if heard[p.node] {
				continue
			}
			heard[p.node] = true
			first.count(p.node, p.err)
			if err := w.scope.check(first); err != nil && len(heard) == len(w.pods) {
				return err
			}
		case <-ticker.C:
			if err := w.print(ctx); err != nil {
				return err
			}
		case <-ctx.Done():
			return w.print(ctx)
		}
	}
}

func (w *rejectionWatch) pollNode(ctx context.Context, pod proxyPod, answers chan<- polled) {
	for {
		answer, err := ask(ctx, w.fleet, pod, rejectedQuery(w.scope))
		if ctx.Err() != nil {
			return
		}
		select {
		case answers <- polled{pod.node, answer, err}:
		case <-ctx.Done():
		}
		if !wait.Sleep(ctx, max(minPollPeriod, time.Duration(len(w.pods))*pollTimePerNode)) {
			return
		}
	}
}

// record notes what is new in a node's answer. After an error, the node's last counts stay.
func (w *rejectionWatch) record(p polled) {
	var trouble string
	switch {
	case errors.Is(p.err, errNoMatch):
	case p.err != nil:
		trouble = "No answer: " + p.err.Error()
	case p.answer.View.Stale:
		trouble = "STALE: no contact with the API server"
	case p.answer.Full:
		trouble = listIsFull
	}
	if trouble != "" && trouble != w.trouble[p.node] {
		w.warnings.add(trouble, p.node)
	}
	w.trouble[p.node] = trouble
	if p.err != nil {
		return
	}

	packets := map[uint64]uint64{}
	var grown []output.Rejection
	for _, r := range p.answer.Rejections {
		key := maphash.Comparable(w.seed, keyOfRejection(r))
		packets[key] = r.Packets
		if before := w.packets[p.node][key]; before <= r.Packets { // otherwise the entry has expired, and has counted from 0 again
			r.Packets -= before
		}
		if r.Packets > 0 {
			grown = append(grown, r)
		}
	}
	w.packets[p.node] = packets
	w.unprinted.add(p.node, grown)
}

// print prints the new rejections, as a table or as one JSON document each. Warnings go to standard error.
func (w *rejectionWatch) print(ctx context.Context) error {
	w.warnings.print(w.stderr)
	w.warnings = remarks{}
	sums := w.unprinted.sorted()
	w.unprinted = rejectionSums{}
	if len(sums) == 0 {
		return nil
	}
	slices.Reverse(sums)
	if slices.ContainsFunc(sums, (*rejectionSum).lacksName) && time.Since(w.clientsListed) > relistPeriod && ctx.Err() == nil {
		w.clients = w.listClients(ctx)
		w.clientsListed = time.Now()
	}
	nameClients(sums, w.clients)
	if w.format != formatJSON {
		printLine(w.stdout, "At %s:", time.Now().Format(time.TimeOnly))
		printRejections(w.stdout, sums)
		return nil
	}
	for _, sum := range sums {
		if err := printJSON(w.stdout, sum); err != nil {
			return err
		}
	}
	return nil
}
